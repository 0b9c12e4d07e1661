//! What lies beneath an error.

use std::{error::Error as _, fs, io};

use streambook::{data::Call, *};

use crate::support::*;

#[test]
fn a_fault_of_the_system_keeps_its_source() -> Outcome {
    let dir = tempfile::tempdir()?;
    fs::write(dir.path().join("file"), "")?;
    let error =
        Store::temporary()?.audit().export(dir.path().join("file/archive"), ..).unwrap_err();
    let copy = error.clone();
    let source = copy.source().and_then(|it| it.downcast_ref::<io::Error>());
    assert_eq!(source.map(io::Error::kind), Some(io::ErrorKind::NotADirectory), "{error}");
    Ok(())
}

#[test]
fn a_blocking_call_gives_its_error_or_reports_its_panic() {
    let full = || Error::io_from("write", io::Error::from(io::ErrorKind::StorageFull));
    let error = Call::<()>::blocking(move || Err(full())).wait().unwrap_err();
    assert!(error.source().unwrap().is::<io::Error>());
    assert_eq!(code(Call::<()>::blocking(|| panic!("planted")).wait()), ErrorCode::Io);
}
