//! A node's own keys, and their leases.

mod leases;
mod values;

use streambook::{Catalog, KvRecord, Listing, Result};

fn keys_of(listing: Result<Listing<KvRecord>>) -> Result<Vec<String>> {
    listing?.map(|record| Ok(record?.key)).collect()
}

fn all_keys(catalog: &Catalog) -> Result<Vec<String>> {
    keys_of(catalog.kv_list(""))
}
