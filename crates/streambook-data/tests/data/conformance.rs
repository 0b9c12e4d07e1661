use std::sync::Arc;

use streambook_data::{
    Fault, FaultyLogStorage, MemoryLogStorage, RocksLogStorage, StorageOp,
    conformance::{check, check_restart},
};

#[test]
fn rocksdb_conforms() {
    let dir = tempfile::tempdir().unwrap();
    check(&RocksLogStorage::open(dir.path()).unwrap()).unwrap();
    check_restart(|| RocksLogStorage::open(dir.path())).unwrap();
}

#[test]
fn memory_conforms() {
    let storage = MemoryLogStorage::new();
    check(&storage).unwrap();
    check_restart(|| Ok(storage.clone())).unwrap();
}

#[test]
fn the_faulty_wrapper_conforms_whatever_capabilities_it_claims() {
    let dir = tempfile::tempdir().unwrap();
    let on_disk = || Ok(FaultyLogStorage::new(Arc::new(RocksLogStorage::open(dir.path())?)));
    check(&on_disk().unwrap()).unwrap();
    check_restart(on_disk).unwrap();
    check(&FaultyLogStorage::default().with_provisioning()).unwrap();
    check(&FaultyLogStorage::default().without_fencing()).unwrap();
}

fn rule_broken_by(op: StorageOp) -> &'static str {
    let storage = FaultyLogStorage::default();
    storage.fail(Fault::on(op).always());
    check(&storage).unwrap_err().rule
}

#[test]
fn the_suite_names_the_rule_that_a_storage_breaks() {
    assert!(rule_broken_by(StorageOp::Fence).contains("fence"));
    assert!(rule_broken_by(StorageOp::Trim).contains("trim"));
    let forgetful = check_restart(|| Ok(MemoryLogStorage::new())).unwrap_err();
    assert!(forgetful.detail.contains("the state: expected"), "{forgetful}");
}
