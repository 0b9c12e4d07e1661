//! Parses the input as each kind of key, head and proof. Only what the seeds prove may pass a check.

use std::{
    fmt::{Debug, Display},
    str::FromStr,
};

use streambook_proof::{ConsistencyProof, EntryProof, Error, SignedHead, SigningKey, VerifierKey};

const KEY: &str = include_str!("../seeds/proofs/verifier-key");
const HEAD: &str = include_str!("../seeds/proofs/head");
const OLD_HEAD: &str = include_str!("../seeds/proofs/old-head");
const ENTRY: &str = include_str!("../seeds/proofs/entry");

pub fn check(bytes: &[u8]) -> bool {
    let text = &*String::from_utf8_lossy(bytes);
    let key: VerifierKey = KEY.parse().unwrap();
    let [head, old_head] = [HEAD, OLD_HEAD].map(|it| it.parse::<SignedHead>().unwrap());
    let signed = [head.unverified(), old_head.unverified()];

    if let Some(parsed) = parse::<SignedHead>(text) {
        assert!(parsed.verify(&key).ok().is_none_or(|it| signed.contains(&it)));
    } else if let Some(proof) = parse::<EntryProof>(text) {
        if let Ok(proven) = proof.verify(&key) {
            assert_eq!(Ok(proven), ENTRY.parse::<EntryProof>().unwrap().verify(&key));
        }
    } else if let Some(proof) = parse::<ConsistencyProof>(text) {
        assert!(proof.verify(&old_head, &key).ok().is_none_or(|it| signed.contains(&it)));
    } else if let Ok(key) = text.parse::<SigningKey>() {
        let again: SigningKey = key.to_secret_text().parse().unwrap();
        assert_eq!(again.verifier_key(), key.verifier_key());
    } else {
        return parse::<VerifierKey>(text).is_some();
    }
    true
}

fn parse<T: FromStr<Err = Error> + Display + Debug + PartialEq>(text: &str) -> Option<T> {
    let value = text.parse::<T>().inspect_err(|it| assert!(it.code().is_refusal(), "{it}")).ok()?;
    assert_eq!(value.to_string().parse::<T>().as_ref(), Ok(&value));
    Some(value)
}
