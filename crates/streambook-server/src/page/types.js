// The parts of the API's answers that the page reads. Only the type checker loads this file.

/**
 * @template T
 * @typedef {{ items: T[], next_page_token: string | null }} Page
 */

/** @typedef {{ namespace: string, name: string }} Identifier */
/** @typedef {Record<string, string>} Properties */
/** @typedef {Record<string, unknown>} Policy */
/** @typedef {{ name: string, properties: Properties, materialization?: Policy }} Namespace */
/** @typedef {{ identifier: Identifier, state: string, properties: Properties }} StreamEntry */
/** @typedef {{ identifier: Identifier, deleted_at: number, index: number, purge_requested: boolean }} Tombstone */

/**
 * @typedef {object} StreamDetails
 * @property {{ log_ids: number[] }} layout
 * @property {{ schema_type: string }} schema
 * @property {number} metadata_version
 * @property {Policy} [materialization]
 * @property {boolean} [protected]
 * @typedef {StreamEntry & StreamDetails} Stream
 */

/** @typedef {{ name: string, type: string }} TableCatalog */
/** @typedef {{ catalog: string, table_identifier: Identifier }} Table */
/** @typedef {Table & { streams: Identifier[], stream_count: number, shared: boolean, differs_only_in_case: boolean }} TableRow */

/**
 * @typedef {object} Explanation
 * @property {{ catalog: TableCatalog, table_identifier: Identifier, effective_policy: Policy } | null} resolved
 * @property {{ code: string, detail?: string } | null} unresolved
 * @property {"default" | "namespace" | null} baseline
 * @property {string | null} table_source
 */

/** @typedef {{ index: number, time: number, actor: string, reason: string | null }} EntryHeader */

/**
 * @typedef {object} HistoryDetails
 * @property {string} kind
 * @property {Identifier | null} id
 * @property {boolean} [inherited]
 * @property {{ stream?: StreamEntry }} event
 * @property {{ field: string, from: unknown, to: unknown }[]} [changes]
 * @property {{ from: Table | null, to: Table | null } | null} [table]
 * @typedef {EntryHeader & HistoryDetails} HistoryEvent
 */

/** @typedef {{ namespace?: string, stream?: Identifier, feed?: FeedKey, other?: string }} EventSubject */
/** @typedef {EntryHeader & { events: { kind: string, count: number, first: EventSubject | null }[] }} EntrySummary */

/** @typedef {{ exchange: string, market_type: string, symbol: string, datatype: string }} FeedKey */

/**
 * @typedef {object} ObservedFields
 * @property {number | null} first_seen_ms
 * @property {number | null} last_seen_ms
 * @property {number | null} row_count
 * @property {number | null} measured_cadence_ms
 * @property {number | null} observed_at
 * @typedef {FeedKey & ObservedFields} Observation
 */

/**
 * @typedef {object} DeclaredFields
 * @property {string} presence
 * @property {string} kind
 * @property {number} expected_cadence_ms
 * @property {number} stale_after_ms
 * @property {number} updated_at
 * @property {string | null} binding_id
 * @property {Identifier} [stream]
 * @property {string} [calendar]
 * @property {string | null} observer
 * @property {boolean} observation_stale
 * @property {boolean} ahead
 * @property {boolean} open
 * @property {boolean} silenced
 * @typedef {Observation & DeclaredFields} PresenceRow
 */

/**
 * @typedef {object} PresenceCheck
 * @property {number} feeds
 * @property {number} ahead
 * @property {number} absent
 * @property {number} stale
 * @property {number} unobserved
 * @property {number} silenced
 * @property {string[]} lost_observers
 * @property {number} now
 * @property {number} index
 */

/**
 * @typedef {object} Uptime
 * @property {number} up_ms
 * @property {number} down_ms
 * @property {number} unobserved_ms
 * @property {number} closed_ms
 * @property {number | null} uptime
 * @property {{ from: number, to: number }[]} outages
 * @property {number} outages_omitted
 */

/**
 * @typedef {{ kind: "namespace", name: string }
 *   | { kind: "stream", identifier: Identifier, logical_name: string | null, state: string }
 *   | { kind: "tombstone", identifier: Identifier }
 *   | { kind: "feed", key: FeedKey, presence: string | null }} Match
 */

/** @typedef {{ state: string, applied: number, lag: number, lag_ms: number }} Progress */
/** @typedef {Progress & { id: string, diagnostic: { index: number, message: string } | null }} Consumer */
/** @typedef {Progress & { name: string, stopped: string | null }} Projection */
/** @typedef {{ url: string, running: boolean, through: number, lag: number, lag_ms: number, error: string | null }} Offload */

/**
 * @typedef {object} Status
 * @property {{ index: number }} head
 * @property {number} clock_skew_ms
 * @property {string | null} writes_stopped
 * @property {string | null} log_damage
 * @property {string | null} data_stopped
 * @property {string | null} data_damage
 * @property {string | null} data_outage
 * @property {Offload | null} offload
 * @property {{ error: string | null } | null} signing
 * @property {Consumer[]} consumers
 * @property {Projection[]} projections
 */

/** @typedef {{ node_id: number, address: string, role: string, head: { index: number } | null, problem: string | null }} Member */
/** @typedef {{ has_quorum: boolean, members: Member[] }} Cluster */

export {};
