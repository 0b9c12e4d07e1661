//! Resolving references from the environment and from an embedder's own source.

use std::collections::BTreeMap;

use streambook::{secrets::*, *};

use super::{SECRET, password};
use crate::support::*;

/// A source with the given scheme.
struct Vault(&'static str);

impl SecretSource for Vault {
    fn scheme(&self) -> &str {
        self.0
    }

    fn read(&self, name: &str) -> Result<SecretString, SourceError> {
        match name {
            "kv/lake#password" => Ok(SECRET.into()),
            "kv/nested" => Ok("vault:kv/lake#password".into()),
            "kv/down" => Err(Error::io("reach the vault", "https://app:hunter2@vault").into()),
            _ => Err(SourceError::NotAllowed),
        }
    }
}

fn exposed(resolved: &BTreeMap<String, SecretString>) -> Vec<(&str, &str)> {
    resolved.iter().map(|(key, value)| (key.as_str(), value.expose_secret())).collect()
}

#[test]
fn nothing_is_allowed_until_it_is_named() {
    let blank = Resolver::new()
        .with_source(EnvSource::new().allow_prefix(""))
        .with_source(FileSource::new().allow_directory(""));
    let manifest = concat!("file:", env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
    for resolver in [Resolver::new(), blank] {
        for reference in ["env:PATH", manifest, "vault:kv/lake", "ref+keyring:lake"] {
            assert_eq!(password(&resolver, reference), Err(SourceError::NotAllowed), "{reference}");
        }
    }
}

/// The test runs itself again, since a process cannot safely change its own environment.
#[cfg(unix)]
#[test]
fn only_the_allowed_variables_are_read() {
    use std::{env, ffi::OsStr, os::unix::ffi::OsStrExt, process, thread};

    if env::var_os("LAKE_TEST_BYTES").is_none() {
        let mut child = process::Command::new(env::current_exe().unwrap());
        child.args(["--exact", thread::current().name().unwrap()]);
        child.envs(["LAKE_TEST_PASSWORD", "POND", "POND_2"].map(|name| (name, SECRET)));
        let output = child.env("LAKE_TEST_BYTES", OsStr::from_bytes(b"hunter2\xff")).output();
        let report = String::from_utf8(output.unwrap().stdout).unwrap();
        return assert!(report.contains("ok. 1 passed"), "{report}");
    }
    let source = EnvSource::new().allow("POND").allow_prefix("LAKE_TEST_");
    let resolver = Resolver::new().with_source(source);
    for (reference, expected) in [
        ("env:LAKE_TEST_PASSWORD", Ok(SECRET.to_owned())),
        ("env:POND", Ok(SECRET.to_owned())),
        ("env:POND_2", Err(SourceError::NotAllowed)),
        ("env:UNSET", Err(SourceError::NotAllowed)),
        ("env:LAKE_TEST_UNSET", Err(SourceError::Missing)),
        ("env:LAKE_TEST_BYTES", Err(SourceError::NotUtf8)),
    ] {
        assert_eq!(password(&resolver, reference), expected, "{reference}");
    }
}

#[test]
fn an_embedders_source_resolves_its_own_scheme() {
    let resolver = Resolver::new().with_source(Vault("vault")).with_source(Vault("keyring"));
    for reference in ["vault:kv/lake#password", "ref+keyring:kv/lake#password"] {
        assert_eq!(password(&resolver, reference).unwrap(), SECRET);
    }
    assert_eq!(password(&resolver, "vault:kv/nested").unwrap(), "vault:kv/lake#password");
    let failure = password(&resolver, "vault:kv/down").unwrap_err();
    assert_eq!(failure.to_string(), "could not reach the vault: https://<redacted>@vault");
}

#[test]
fn a_mistyped_reference_is_neither_passed_on_nor_shown() {
    let resolver = Resolver::new().with_source(Vault("keyring"));
    for value in ["env:hunter2-x", "file:hunter2", "vault:hunter2", "keyring:kv/hunter2"] {
        assert_eq!(password(&resolver, value), Err(SourceError::Malformed), "{value}");
    }
    assert_eq!(password(&resolver, "admin:hunter2").unwrap(), "admin:hunter2");
}

#[test]
fn a_file_under_a_key_that_is_no_credential_is_a_location() -> Outcome {
    let locations = Properties::from([
        ("credentials.location", "file:/etc/lake.json"),
        ("staging", "file:///tmp/x"),
        ("token.endpoint.url", "file:/run/token"),
        ("warehouse", "file:/data/wh"),
    ]);
    let resolved = Resolver::new().resolve_properties(&locations)?;
    assert_eq!(exposed(&resolved), Vec::from_iter(&locations));
    Ok(())
}

#[test]
fn a_tables_connection_has_its_streams_overrides_within_what_is_allowed() -> Outcome {
    let rig = Rig::built_in()?;
    let connection = [("password", "vault:kv/lake#password"), ("token", "env:PATH"), ("uri", "a")];
    rig.register_table_catalog(lake().with_connection(connection)).run()?;
    rig.create(1)?;
    let resolver = Resolver::new().with_source(Vault("vault")).with_source(EnvSource::new());
    let resolve_with = |uri| {
        let policy = to_lake().with_connection_overrides([("token", ""), ("uri", uri)]);
        rig.set_stream_materialization(&clicks(), policy).run().unwrap();
        resolver.resolve_connection(&rig.resolve_materialization(&clicks()).unwrap().unwrap())
    };

    let resolved = resolve_with("b")?;
    assert_eq!(exposed(&resolved), [("password", SECRET), ("token", ""), ("uri", "b")]);
    assert!(!format!("{resolved:?} {resolver:?}").contains(SECRET));
    assert_eq!(
        resolve_with("env:HOME").unwrap_err().to_string(),
        r#"could not resolve "env:HOME" under "uri": this program does not allow it"#
    );
    Ok(())
}
