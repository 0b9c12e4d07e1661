//! Resolving references to files.

use std::{fs, os::unix::fs::symlink, path::Path, process::Command};

use streambook::{limits::SECRET_FILE_BYTES_MAX, secrets::*};
use tempfile::TempDir;

use super::{SECRET, password};
use crate::support::Outcome;

/// Returns a directory with the directory `allowed` in it.
fn root() -> TempDir {
    let root = TempDir::new().unwrap();
    fs::create_dir(root.path().join("allowed")).unwrap();
    root
}

/// Resolves the file at `path` under `root`, where only the directory `allowed` is allowed.
#[track_caller]
fn read(root: &Path, path: &str) -> Result<String, SourceError> {
    let source = FileSource::new().allow_directory(root.join("allowed"));
    password(&Resolver::new().with_source(source), &format!("file:{}/{path}", root.display()))
}

#[test]
fn one_line_ending_is_not_part_of_the_secret() -> Outcome {
    let root = root();
    for (content, secret) in
        [("a", "a"), ("a\n", "a"), ("a\r\n", "a"), (" a\nb \n\n", " a\nb \n"), ("a\r", "a\r")]
    {
        fs::write(root.path().join("allowed/my secret"), content)?;
        assert_eq!(read(root.path(), "allowed/my secret")?, secret);
    }
    let resolver = Resolver::new().with_source(FileSource::new().allow_directory(&root));
    let url = format!("file://{}/allowed/my secret", root.path().display());
    assert_eq!(password(&resolver, &url)?, "a\r");
    Ok(())
}

#[test]
fn no_path_leads_out_of_the_directory() -> Outcome {
    let root = root();
    let at = |path| root.path().join(path);
    fs::create_dir(at("allowed-not"))?;
    fs::write(at("allowed-not/secret"), SECRET)?;
    symlink(at("allowed-not/secret"), at("allowed/link"))?;
    symlink("../allowed-not", at("allowed/up"))?;
    for path in [
        "allowed-not/secret",
        "allowed-not/missing",
        "allowed/../allowed-not/secret",
        "allowed/../allowed-not/missing",
        "allowed/link",
        "allowed/up/secret",
    ] {
        assert_eq!(read(root.path(), path), Err(SourceError::NotAllowed), "{path}");
    }
    Ok(())
}

#[test]
fn only_a_small_regular_file_of_text_is_a_secret() -> Outcome {
    let root = root();
    let at = |name| root.path().join("allowed").join(name);
    assert!(Command::new("mkfifo").arg(at("fifo")).status()?.success());
    fs::write(at("bytes"), b"hunter2\xff")?;
    fs::write(at("largest"), "a".repeat(SECRET_FILE_BYTES_MAX))?;
    fs::File::create(at("huge"))?.set_len(1 << 36)?;
    symlink("loop", at("loop"))?;
    for (path, cause) in [
        ("allowed/fifo", SourceError::NotAFile),
        ("allowed", SourceError::NotAFile),
        ("allowed/bytes", SourceError::NotUtf8),
        ("allowed/huge", SourceError::TooLarge),
        ("allowed/missing", SourceError::Missing),
        ("allowed/bytes/below", SourceError::Missing),
    ] {
        assert_eq!(read(root.path(), path), Err(cause), "{path}");
    }
    assert!(matches!(read(root.path(), "allowed/loop"), Err(SourceError::Failed(_))));
    assert_eq!(read(root.path(), "allowed/largest")?.len(), SECRET_FILE_BYTES_MAX);

    let devices = Resolver::new().with_source(FileSource::new().allow_directory("/dev"));
    assert_eq!(password(&devices, "file:/dev/null"), Err(SourceError::NotAFile));
    Ok(())
}

#[test]
fn a_secret_that_kubernetes_mounts_is_read_anew_after_each_rotation() -> Outcome {
    let root = TempDir::new()?;
    let mount = root.path().join("mount");
    fs::create_dir(&mount)?;
    // The allowed directory may itself be reached through a link, as /var/run is.
    symlink("mount", root.path().join("allowed"))?;
    symlink("..data/password", mount.join("password"))?;
    for version in ["..2027_01", "..2027_02"] {
        fs::create_dir(mount.join(version))?;
        fs::write(mount.join(version).join("password"), version)?;
        symlink(version, mount.join("..data_tmp"))?;
        fs::rename(mount.join("..data_tmp"), mount.join("..data"))?;
        assert_eq!(read(root.path(), "allowed/password")?, version);
    }
    Ok(())
}
