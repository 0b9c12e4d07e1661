//! Runs the one fuzz target that links RocksDB over its committed inputs, with no fuzzer.

#[path = "../../fuzz/src/archive.rs"]
mod archive;

#[test]
fn only_the_real_archive_among_the_seeds_is_accepted() {
    for file in
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/fuzz/seeds/archive")).unwrap()
    {
        let path = file.unwrap().path();
        let is_accepted = archive::check(&std::fs::read(&path).unwrap());
        assert_eq!(is_accepted, path.ends_with("format-1"), "{}", path.display());
    }
}
