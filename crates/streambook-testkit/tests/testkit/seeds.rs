//! Runs the fuzz targets over their committed inputs, with no fuzzer.

#[path = "../../../../fuzz/src/appliers.rs"]
mod appliers;
#[path = "../../../../fuzz/src/commands.rs"]
mod commands;
#[path = "../../../../fuzz/src/entry.rs"]
mod entry;
#[path = "../../../../fuzz/src/event_file.rs"]
mod event_file;
#[path = "../../../../fuzz/src/template.rs"]
mod template;
#[path = "../../../../fuzz/src/tokens.rs"]
mod tokens;

macro_rules! replay {
    ($($target:ident),*) => {$(
        #[test]
        fn $target() {
            let dir = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fuzz/seeds/", stringify!($target));
            let mut accepted = 0;
            for file in std::fs::read_dir(dir).unwrap() {
                let path = file.unwrap().path();
                println!("{}", path.display());
                accepted += usize::from($target::check(&std::fs::read(path).unwrap()));
            }
            assert!(accepted > 0, "no seed gets past the first refusal any more");
        }
    )*};
}

replay!(appliers, commands, entry, event_file, template, tokens);
