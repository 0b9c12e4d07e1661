//! No setting, warning or refusal of a step in an atomic entry is silently lost.

use futures_lite::future::block_on;
use streambook::{ErrorCode::*, *};

use crate::{support::*, trace::with_warnings};

#[test]
fn a_setting_that_a_step_cannot_carry_is_refused() -> Outcome {
    let rig = Rig::built_in()?;
    rig.create(1)?;
    let drop = || rig.drop_stream(&clicks(), true);
    for (setting, mutation) in [
        ("dry_run", drop().dry_run()),
        ("actor", drop().actor("operator".parse()?)),
        ("reason", drop().reason("retired")),
        ("idempotency_key", drop().idempotency_key("request-1".parse()?)),
    ] {
        let refusal = mutation.into_step().unwrap_err();
        assert_eq!(refusal.code(), InvalidArgument);
        assert!(refusal.to_string().contains(setting), "{refusal}");
    }
    let version = rig.load_stream(&clicks())?.metadata_version;
    assert_eq!(drop().expected_version(version).into_step()?.expected_version, Some(version));
    Ok(())
}

#[test]
fn a_step_keeps_the_actor_of_its_catalog_and_the_reason_of_its_call() -> Outcome {
    let rig = Rig::built_in()?;
    let operator = rig.acting_as("operator".parse()?);
    let step = operator.create_namespace("ops").into_step()?;
    assert_eq!(rig.refusal(rig.atomically([step.clone()])), InvalidArgument);
    rig.atomically([step.clone()]).actor("chosen".parse()?).dry_run().run()?;
    operator.atomically([step]).run()?;

    let follower = Follower::Projection("counts".parse()?);
    let step = rig.quarantine(follower, LogIndex::new(1), "poison").into_step()?;
    assert_eq!(rig.refusal(rig.atomically([step.clone()]).reason("other")), InvalidArgument);
    rig.atomically([step]).reason("poison").run()?;
    Ok(())
}

#[test]
fn a_step_of_another_tenant_or_store_is_refused() -> Outcome {
    let rig = Rig::built_in()?;
    let other_store = Store::temporary()?;
    let acme = rig.store().initialize(&"acme".parse()?)?;
    for (maker, named) in [(&acme, "acme"), (&other_store.catalog(), "another store")] {
        let step = maker.create_stream(clicks()).into_step()?;
        let refusal = rig.atomically([step.clone()]).run().unwrap_err();
        assert!(refusal.to_string().contains(named), "{refusal}");
        assert_eq!(rig.refusal(rig.execute(step.clone())), InvalidArgument);
        assert_eq!(code(rig.execute(step.clone()).into_step()), InvalidArgument);
        maker.atomically([step]).run()?;
    }
    assert!(!rig.stream_exists(&clicks())?);
    Ok(())
}

#[test]
fn a_retry_may_spell_a_step_as_a_bare_command() -> Outcome {
    let rig = Rig::built_in()?;
    let made = rig.create_stream(clicks()).into_step()?;
    let bare = Step::from(made.command.clone());
    assert_eq!(made, bare);
    let send = |step| rig.atomically([step]).idempotency_key("request-1".parse()?).run();
    assert_eq!(send(made)?, send(bare)?);
    Ok(())
}

#[test]
fn a_step_that_changes_nothing_is_named_in_a_warning() -> Outcome {
    let rig = Rig::built_in()?;
    rig.create(1)?;
    let replace = |value| rig.replace_stream_properties(&clicks(), [("tier", value)], 7);
    replace("gold").run()?;
    let steps = [rig.create_namespace("ops").into_step()?, replace("lead").into_step()?];
    let warnings = rig.atomically(steps).submit().wait()?.warnings;
    let warnings = Vec::from_iter(warnings.iter().map(Warning::to_string));
    assert_eq!(warnings, ["step 1 (counting from 0) changed nothing"]);
    assert!(rig.namespace_exists("ops")?);
    Ok(())
}

#[test]
fn a_refusal_names_its_step_and_keeps_its_variant() -> Outcome {
    let rig = Rig::built_in()?;
    let first = rig.create_namespace("ops").into_step()?;
    let then = |step: Step| rig.atomically([first.clone(), step]);
    let missing = rig.increase_partitions(&clicks(), 2).into_step()?;
    assert_eq!(then(missing.clone()).run(), Err(Error::NoSuchStream(clicks())));

    let refusal = then(missing).submit().wait_detailed().unwrap_err();
    assert_eq!((refusal.step, &refusal.error), (Some(1), &Error::NoSuchStream(clicks())));
    assert!(refusal.to_string().starts_with("step 1 (counting from 0): there is no"), "{refusal}");

    // This message does not say which record is meant, so even the plain error has the step.
    let nameless = then(rig.create_namespace("").into_step()?).run().unwrap_err();
    assert!(matches!(&nameless, Error::InvalidArgument(it) if it.starts_with("step 1 ")));

    let foreign = rig.store().initialize(&"acme".parse()?)?.create_namespace("a").into_step()?;
    assert_eq!(then(foreign).submit().wait_detailed().unwrap_err().step, Some(1));
    let of_the_whole = then(first.clone()).reason("x".repeat(20_000));
    assert_eq!(of_the_whole.submit().wait_detailed().unwrap_err().step, None);
    Ok(())
}

#[test]
fn a_call_that_cannot_return_the_step_logs_it() -> Outcome {
    let rig = Rig::built_in()?;
    rig.create(1)?;
    let replace = || rig.replace_stream_properties(&clicks(), [("tier", "gold")], 7);
    replace().run()?;
    let idle = replace().into_step()?;
    let taken = rig.create_stream(clicks()).into_step()?;
    let sends: [fn(Mutation<Vec<Reply>>) -> _; 2] =
        [Mutation::run, |it| block_on(it.into_future())];
    for (send, name) in sends.into_iter().zip(["run", "await"]) {
        let first = rig.create_namespace(name).into_step()?;
        let then =
            |step: &Step| with_warnings(|| send(rig.atomically([first.clone(), step.clone()])));

        let (refusal, logged) = then(&taken);
        assert!(matches!(refusal, Err(Error::AlreadyExists { .. })), "{refusal:?}");
        assert!(logged.contains("step 1 (counting from 0): stream"), "{name}: {logged}");

        let (replies, logged) = then(&idle);
        assert_eq!(replies?.len(), 2);
        assert!(logged.contains("step 1 (counting from 0) changed nothing"), "{name}: {logged}");
    }
    assert_eq!(with_warnings(|| rig.create_stream(clicks()).run()).1, "");
    Ok(())
}
