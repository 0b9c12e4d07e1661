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

use streambook_model::BuiltIn;
use streambook_testkit::internal::Model;

#[expect(clippy::print_stdout, reason = "the output of a failure must name its seed")]
fn seeds(target: &str) -> impl Iterator<Item = Vec<u8>> {
    let dir = format!("{}/../../fuzz/seeds/{target}", env!("CARGO_MANIFEST_DIR"));
    std::fs::read_dir(dir).unwrap().map(|file| {
        let path = file.unwrap().path();
        println!("{}", path.display());
        std::fs::read(path).unwrap()
    })
}

macro_rules! replay {
    ($($target:ident),*) => {$(
        #[test]
        fn $target() {
            let accepted = seeds(stringify!($target)).filter(|seed| $target::check(seed)).count();
            assert!(accepted > 0, "no seed gets past the first refusal any more");
        }
    )*};
}

replay!(entry, event_file, template, tokens);

/// Runs each seed as it is, and with other first bytes, since those choose one check of many.
fn replay_with_choices(target: &str, check: fn(&[u8]), choices: usize) {
    for mut seed in seeds(target) {
        check(&seed);
        for choice in 0..choices {
            seed[0] = u8::try_from(choice).unwrap();
            check(&seed);
        }
    }
}

#[test]
fn appliers() {
    replay_with_choices("appliers", appliers::check, BuiltIn::ALL.len() + 1);
}

#[test]
fn commands() {
    replay_with_choices("commands", commands::check, Model::CHECKS);
}
