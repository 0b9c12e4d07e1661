//! Keys, heads and proofs as text: as written, as people save them, and damaged.

use std::fs;

use streambook_proof::{internal::SigningKeyInternals, *};

use crate::{fuzz, support::*};

type Check = Box<dyn Fn(&str) -> Result<()>>;

/// Returns each kind of file, with the check that it passes.
fn files() -> [(String, Check); 3] {
    let log = Log::of(11);
    let key = || VERIFIER_KEY.parse().unwrap();
    let old = log.head(6);
    [
        (
            log.head(11).to_string(),
            Box::new(move |it| it.parse::<SignedHead>()?.verify(&key()).map(drop)),
        ),
        (
            log.entry_proof(5, 11).to_string(),
            Box::new(move |it| it.parse::<EntryProof>()?.verify(&key()).map(drop)),
        ),
        (
            log.consistency_proof(6, 11).to_string(),
            Box::new(move |it| it.parse::<ConsistencyProof>()?.verify(&old, &key()).map(drop)),
        ),
    ]
}

#[test]
fn keys_have_the_text_that_go_gives_them() {
    let key: SigningKey = format!(" {SIGNING_KEY}\r\n").parse().unwrap();
    assert_eq!(key.to_secret_text(), SIGNING_KEY);
    assert_eq!(key.verifier_key().to_string(), VERIFIER_KEY);
    assert_eq!(format!("{key:?}"), format!("SigningKey({VERIFIER_KEY})"));

    let [first, second] = ["a", "a"].map(|name| SigningKey::generate(name).unwrap());
    assert_ne!(first.verifier_key(), second.verifier_key());
    for name in ["", "a b", "a+b", "a\n", "a\u{a0}", &"a".repeat(1025)] {
        assert!(SigningKey::generate(name).is_err(), "{name:?}");
    }
}

#[test]
fn a_cut_or_changed_key_is_refused_and_no_error_repeats_a_signing_key() {
    for at in 0..SIGNING_KEY.len() {
        assert!(SIGNING_KEY[..at].parse::<SigningKey>().is_err());
        let changed = format!("{}0{}", &SIGNING_KEY[..at], &SIGNING_KEY[at + 1..]);
        assert_eq!(changed.parse::<SigningKey>().is_ok(), changed == SIGNING_KEY, "{changed}");
    }
    for at in 0..VERIFIER_KEY.len() {
        let changed = format!("{}0{}", &VERIFIER_KEY[..at], &VERIFIER_KEY[at + 1..]);
        assert_eq!(changed.parse::<VerifierKey>().is_ok(), changed == VERIFIER_KEY, "{changed}");
    }
    let as_file = format!("{SIGNING_KEY}\n");
    let errors = files().map(|(_, check)| check(&as_file).unwrap_err());
    for error in errors.into_iter().chain(as_file.parse::<VerifierKey>().err()) {
        let message = error.to_string();
        assert!(
            message.contains("signing key") && !message.contains(&SIGNING_KEY[50..]),
            "{message}"
        );
    }
}

#[test]
fn a_proof_gives_its_entry_only_to_the_key_that_signed() {
    let log = Log::of(5);
    let proof: EntryProof = log.entry_proof(3, 5).to_string().parse().unwrap();
    let proven = proof.verify(log.key.verifier_key()).unwrap();
    assert_eq!((proven.entry.index.get(), proven.head.size.get()), (3, 5));
    let namesake = SigningKey::generate(log.key.verifier_key().name()).unwrap();
    assert_eq!(proof.verify(namesake.verifier_key()).unwrap_err().code(), ErrorCode::ProofFailed);
}

#[test]
fn no_cut_or_changed_file_passes() {
    for (text, check) in files() {
        check(&text).unwrap();
        for (at, character) in text.char_indices() {
            assert!(check(&text[..at]).is_err(), "cut at {at}");
            let (before, after) = (&text[..at], &text[at + character.len_utf8()..]);
            for instead in ["", "1", "B"] {
                let changed = [before, instead, after].concat();
                assert!(changed == text || check(&changed).is_err(), "{changed}");
            }
        }
    }
}

#[test]
fn line_ends_and_space_that_an_editor_adds_change_nothing() {
    for (text, check) in files() {
        for saved in
            [text.replace('\n', "\r\n"), text.replace('\n', " \n"), format!("\n{text}\n\n")]
        {
            check(&saved).unwrap();
        }
        assert!(check(text.trim_end()).unwrap_err().to_string().contains("no line end"));
        assert!(check(&text.replace('\u{2014}', "?")).unwrap_err().to_string().contains("UTF-8"));
    }
}

#[test]
fn the_signatures_of_other_keys_are_kept_and_ignored() {
    let (log, witness) = (Log::of(2), SigningKey::generate("witness").unwrap());
    let cosigned = witness.sign_unchecked(log.head(2).unverified().clone()).to_string();
    let text = format!("{}{}\n", log.head(2), cosigned.lines().last().unwrap());
    let head: SignedHead = text.parse().unwrap();
    assert_eq!(head.to_string(), text);
    assert_eq!(head.verify(witness.verifier_key()), head.verify(log.key.verifier_key()));
    assert!(head.verify(witness.verifier_key()).is_ok());
}

#[test]
fn a_consistency_proof_holds_only_for_its_own_old_head() {
    let log = Log::of(9);
    let key = log.key.verifier_key();
    for old in 0..=9 {
        let proof = log.consistency_proof(old, 9);
        let fitting = (0..=9).filter(|&size| proof.verify(&log.head(size), key).is_ok());
        assert_eq!(Vec::from_iter(fitting), [old]);

        let mut forked = log.head(old).unverified().clone();
        forked.origin = "another".parse().unwrap();
        let mut rewritten = log.head(old).unverified().clone();
        rewritten.root = hash(&[b"other"]);
        for other in [forked, rewritten] {
            assert!(proof.verify(&log.key.sign_unchecked(other), key).is_err());
        }
    }
}

#[test]
fn what_is_too_large_is_refused() {
    let [(head, check_head), (proof, check_proof), _] = files();
    let (signature, hash) = (head.lines().last().unwrap(), proof.lines().nth(3).unwrap());
    let extended = format!("\n{}\n\n\u{2014}", "x".repeat(SignedHead::BYTES_MAX));
    for outcome in [
        check_head(&"\n".repeat(SignedHead::BYTES_MAX + 1)),
        check_head(&format!("{head}{}", format!("{signature}\n").repeat(100))),
        check_proof(&proof.replace(hash, &[hash; 66].join("\n"))),
        check_proof(&proof.replace("\n\n\u{2014}", &extended)),
        "a".repeat(SigningKey::BYTES_MAX + 1).parse::<VerifierKey>().map(drop),
    ] {
        assert_eq!(outcome.unwrap_err().code(), ErrorCode::LimitExceeded);
    }
}

/// The seeds are also the golden files of these formats.
#[test]
fn the_fuzz_target_accepts_its_seeds_which_are_what_is_written_today() {
    let seed = |name| {
        fs::read_to_string(format!("{}/../../fuzz/seeds/proofs/{name}", env!("CARGO_MANIFEST_DIR")))
    };
    let [head, entry, consistency] = files().map(|(text, _)| text);
    for (name, text) in [
        ("head", &*head),
        ("entry", &entry),
        ("consistency", &consistency),
        ("old-head", &Log::of(6).head(6).to_string()),
        ("signing-key", SIGNING_KEY),
        ("verifier-key", VERIFIER_KEY),
    ] {
        assert_eq!(seed(name).unwrap(), text);
        assert!(fuzz::check(text.as_bytes()), "{name}");
    }
}
