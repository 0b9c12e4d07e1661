//! Keys, signed heads and proofs, and what a signer and a monitor remember.

use serde_json::Value;

use crate::{
    release::{assert_same_answers, read_json, unpack_since_format_2},
    stores::assert_verifies,
    support::Sandbox,
};

fn key_flag(sandbox: &Sandbox) -> String {
    format!("--verifier-key {}", read_json(sandbox, "verifier.json")["verifier_key"])
}

#[test]
fn proofs_still_hold_and_are_made_again_byte_for_byte() {
    for sandbox in unpack_since_format_2() {
        assert_same_answers(&sandbox, "proofs", |line| sandbox.json(line));
        let key = key_flag(&sandbox);
        assert_verifies(&sandbox, &format!("--dir killed --signed-head closed.signed {key}"));
        for (file, what) in [("entry.proof", "8"), ("consistency.proof", "--since closed.signed")] {
            sandbox.ok(&format!(
                "--dir killed --show-secrets log prove {what} new-{file} --signed-head killed.signed"
            ));
            assert_eq!(sandbox.read(&format!("new-{file}")), sandbox.read(file));
        }
    }
}

#[test]
fn the_signer_and_the_monitor_go_on_from_their_last_heads() {
    for sandbox in unpack_since_format_2() {
        // The killed store continues the closed one, and was signed last.
        sandbox.fails("--dir closed log sign new.signed --key signing.key", 1, "proof_failed");
        sandbox.ok("--dir killed namespace create today");
        sandbox.ok("--dir killed log sign new.signed --key signing.key");

        let seen = sandbox.one(&format!("--dir killed log monitor monitor {}", key_flag(&sandbox)));
        assert_eq!(seen["previous"]["size"], read_json(&sandbox, "closed.head")["index"]);
        assert_eq!(seen["newest"]["size"], sandbox.one("--dir killed log head")["index"]);
        assert!(seen["previous"]["size"].is_u64() && seen["alarm"] == Value::Null, "{seen}");
    }
}
