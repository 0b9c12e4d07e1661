//! The known answers of transparency-dev/merkle, which `scripts/check-proofs.sh` supplies.

use std::{env, fs, path::Path};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;
use streambook_proof::{TreeHash, internal::*};

fn hash(value: &Value) -> Option<TreeHash> {
    value.as_str().unwrap().parse().ok()
}

fn path(case: &Value) -> Option<Vec<TreeHash>> {
    case["proof"].as_array().into_iter().flatten().map(hash).collect()
}

fn includes(case: &Value) -> Option<bool> {
    let [leaf, size] = ["leafIdx", "treeSize"].map(|it| case[it].as_u64().unwrap());
    Some(is_included(leaf, hash(&case["leafHash"])?, &path(case)?, size, hash(&case["root"])?))
}

fn extends(case: &Value) -> Option<bool> {
    let [old, new] = ["size1", "size2"].map(|it| case[it].as_u64().unwrap());
    let [old_root, new_root] =
        ["root1", "root2"].map(|it| STANDARD.decode(case[it].as_str().unwrap()).unwrap());
    Some(is_consistent(old, &old_root, &path(case)?, new, &new_root))
}

#[test]
#[ignore = "the vectors are not part of the project"]
fn all_196_vectors_give_their_result() {
    let dir = env::var("STREAMBOOK_PROOF_VECTORS").unwrap();
    let mut count = 0;
    for (file, check) in [("inclusion", includes as fn(&_) -> _), ("consistency", extends)] {
        let text = fs::read_to_string(Path::new(&dir).join(format!("{file}.jsonl"))).unwrap();
        for line in text.lines() {
            let case: Value = serde_json::from_str(line).unwrap();
            assert_eq!(case["wantErr"], check(&case) != Some(true), "{line}");
            count += 1;
        }
    }
    assert_eq!(count, 196);
}
