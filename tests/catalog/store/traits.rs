//! The auto traits and the `FromStr` implementations that callers rely on.

use streambook::{audit::Audit, data::Call, *};

const fn is_send<T: Send>() {}
const fn is_shared<T: Send + Sync>() {}

// A private field can take these away, and that breaks callers.
const _: () = {
    is_shared::<(Store, Catalog, Projection, Audit, Options, Error)>();
    is_shared::<(Listing<Namespace>, Mutation<()>)>();
    is_send::<(Call<()>, Pending<()>, Watch, WatchStream)>();
};

fn _a_read_can_be_spawned(catalog: &Catalog) -> impl Send {
    catalog.read(|catalog| catalog.kv_get("key"))
}

#[test]
fn words_parse_with_the_error_of_this_crate() -> Result<()> {
    assert_eq!("streams".parse::<Family>()?, Family::Streams);
    assert_eq!("stream_created".parse::<EventKind>()?, EventKind::StreamCreated);
    assert_eq!("no_such_stream".parse::<ErrorCode>()?, ErrorCode::NoSuchStream);
    let refusal = Error::invalid(r#""dead" is not one of present, stale, absent"#);
    assert_eq!("dead".parse::<Presence>(), Err(refusal));
    Ok(())
}
