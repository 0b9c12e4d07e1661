//! The advice that findings give. Each text names the repair that loses the least data.

pub(super) const REBUILD: &str =
    "rebuild the projections from the log, or delete derived/ while the store is closed";
pub(super) const SALVAGE: &str = "keep this copy as evidence, and salvage it into a new store, with the newest backup if there is one";
pub(super) const SALVAGE_WITHOUT_WITNESS: &str = "salvage this store into a new one, which keeps every entry and payload, and verify that with your newest anchor";
pub(super) const COPY_MANIFEST: &str = "copy store.json here from a backup of this store, and verify again; a member of a cluster is instead emptied and started again";
pub(super) const REFILL_MEMBER: &str = "keep a copy of this directory as evidence, empty it, and start the member again with all members as its peers: it catches up from them. Salvage it only if no majority is left";
pub(super) const EXPORT_AGAIN: &str =
    "export it again from the store; if that is gone, salvage the archive into a new store";
pub(super) const CORRECT_CLOCK: &str = "if this machine's clock is behind, correct it; otherwise nothing needs repair, but look at the past by index, not by time";
pub(super) const SALVAGE_DATA: &str = "if data/ is a volume that is not mounted, mount it; otherwise keep this copy as evidence, and salvage it into a new store, with the newest backup if there is one";
pub(super) const TRIM: &str =
    "nothing brings them back here: have readers go on after them, and trim them away in time";
pub(super) const CHECK_ANCHOR: &str = "check that the anchor is of this store; if it is, entries were lost or rewritten, so find a backup or an archive that the anchor fits";
pub(super) const REPORT_BUG: &str =
    "the log itself holds this, so a rebuild does not help: export it, and report a bug";
pub(super) const RETRY: &str = "remove the cause, and verify again";
pub(super) const DELETE_SNAPSHOT: &str = "delete the file that is named, since a snapshot is only a cache; if the stored rows are wrong too, rebuild first";
pub(super) const OFFLOAD_AGAIN: &str =
    "delete the segment, if one is named, and offload again before those entries are trimmed";
pub(super) const REPLACE_SEGMENT: &str = "put the segment back from a copy or an earlier version of the bucket; otherwise salvage into a new store, with a backup or archives that hold those entries";
pub(super) const CHECK_SIGNED_HEAD: &str = "keep the head as evidence: if it is of this store, entries were lost or rewritten, so find a backup or an archive that it fits";
pub(super) const CHECK_KEY: &str =
    "check that the verifier key is the signer's; if it is, do not trust this head";
pub(super) const DELETE_TREE: &str = "if nothing is wrong with the log, delete tree/, or the signed head that is named, while the store is closed: both are made again";
