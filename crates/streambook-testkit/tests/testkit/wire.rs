//! The requests that a member forwards to its leader, and the outcomes that it receives, arrive
//! unchanged.

use proptest::prelude::*;
use streambook_model::{
    internal::{MemoryState, StepErrorInternals, wire},
    *,
};
use streambook_testkit::internal::scripts;

use crate::{config, create, id, request};

fn assert_outcomes_survive(outcomes: &[Result<Accepted, StepError>]) {
    let mut bytes = Vec::new();
    for outcome in outcomes {
        wire::write_outcome(outcome, &mut bytes);
    }
    assert_eq!(wire::read_outcomes(&bytes).unwrap(), outcomes);
}

proptest! {
    #![proptest_config(config(64))]

    #[test]
    fn requests_and_outcomes_survive(script in scripts(64)) {
        let requests: Vec<_> = script.turns.iter().map(|turn| turn.request.clone()).collect();
        let mut bytes = Vec::new();
        for request in &requests {
            wire::write_request(request, &mut bytes);
        }
        prop_assert_eq!(wire::read_requests(&bytes).unwrap(), requests);

        let mut state = MemoryState::new(script.requirements, script.format);
        let mut outcomes = Vec::new();
        for (at, turn) in script.turns.into_iter().enumerate() {
            outcomes.push(match state.execute(turn.request, turn.now) {
                Ok((accepted, _)) => Ok(accepted),
                Err(error) => Err(StepError::at(at, at + 1, error)),
            });
        }
        assert_outcomes_survive(&outcomes);
    }
}

#[test]
fn faults_keep_their_type_and_place() {
    let places = [
        Place::Entry(LogIndex::new(7)),
        Place::Row("row".to_owned()),
        Place::Projection(BuiltIn::Catalog.into()),
        Place::Payload(LogId::new(3), 9),
        Place::File("log/CURRENT".into()),
    ];
    assert_outcomes_survive(
        &places.map(|place| Err(Error::damaged(place, "a flipped bit").into())),
    );
    assert_outcomes_survive(&[
        Err(Error::Closed("the store".into()).into()),
        Err(Error::io("sync", "no space").into()),
        Err(Error::io_from("sync", std::io::Error::other("no space")).into()),
    ]);
}

#[test]
fn a_request_that_is_cut_short_is_refused() {
    let mut bytes = Vec::new();
    wire::write_request(&request([create(NewStream::new(id("btc")))]), &mut bytes);
    for length in 1..bytes.len() {
        let refusal = wire::read_requests(&bytes[..length]).unwrap_err();
        assert_eq!(refusal.code(), ErrorCode::InvalidArgument);
    }
}
