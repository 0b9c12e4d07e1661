//! A store that refuses inline secrets.

use std::{fmt::Debug, time::Duration};

use streambook::{data::*, *};
use streambook_text::parse_document;

use super::SECRET;
use crate::support::*;

const URL: &str = "postgres://app:hunter2@db";
const INLINE: [(&str, &str); 1] = [("password", SECRET)];
const MINUTE: Duration = Duration::from_mins(1);

fn refusing() -> Result<Rig> {
    let rig = Rig::built_in()?;
    rig.store().refuse_inline_secrets().run()?;
    Ok(rig)
}

/// Returns the field that a write is refused for, and checks that nothing was logged or shown.
#[track_caller]
fn refused<T: Debug>(rig: &Rig, mutation: Mutation<T>) -> String {
    let head = rig.head();
    let error = mutation.run().unwrap_err();
    assert_eq!((error.code(), rig.head()), (ErrorCode::InvalidArgument, head));
    let shown = format!("{error} {error:?}");
    assert!(shown.contains("env:NAME") && !shown.contains(SECRET), "{shown}");
    let Error::InlineSecretRefused { field, .. } = error else { panic!("{error}") };
    field
}

#[test]
fn the_setting_is_logged_and_binds_every_tenant_until_it_is_lifted() -> Outcome {
    let mut rig = Rig::built_in()?;
    assert!(rig.store().refuse_inline_secrets().dry_run().run()?);
    assert!(!rig.store().status()?.refuses_inline_secrets);
    assert!(rig.store().refuse_inline_secrets().reason("audit").run()?);
    assert!(!rig.store().refuse_inline_secrets().run()?);
    let [logged] = envelopes(&rig, Family::All)?.try_into().unwrap();
    assert_eq!(logged.event, Event::InlineSecretsSet { refused: true });
    assert_eq!(logged.reason.as_deref(), Some("audit"));

    rig.reopen()?;
    rig.store().rebuild().run()?;
    assert!(rig.store().status()?.refuses_inline_secrets);
    let acme = rig.store().initialize(&"acme".parse()?)?;
    let register = || acme.register_table_catalog(lake().with_connection(INLINE));
    assert_eq!(refused(&rig, register()), "connection.password");
    assert_eq!(refused(&rig, register().dry_run()), "connection.password");

    let lift = rig.store().allow_inline_secrets().into_step()?;
    assert_eq!(rig.refusal(rig.atomically([lift])), ErrorCode::InvalidArgument);
    assert!(rig.store().allow_inline_secrets().run()?);
    assert_eq!(register().submit().wait()?.warnings, [Warning::InlineSecret("password".into())]);
    Ok(())
}

#[test]
fn the_setting_survives_a_restore() -> Outcome {
    let (rig, dir) = (refusing()?, tempfile::tempdir()?);
    rig.store().audit().backup(dir.path().join("backup"))?;
    audit::Audit::of_directory(dir.path().join("backup")).restore(dir.path().join("restored"))?;
    assert!(Store::open(dir.path().join("restored"))?.refuses_inline_secrets()?);
    Ok(())
}

#[test]
fn the_setting_needs_format_2() -> Outcome {
    let rig = Rig::with(None, |options| options.with_format(Format::V1))?;
    assert_eq!(rig.refusal(rig.store().refuse_inline_secrets()), ErrorCode::UpgradeRequired);
    rig.store().upgrade().run()?;
    assert!(rig.store().refuse_inline_secrets().run()?);
    Ok(())
}

#[test]
fn keys_reasons_and_logical_names_are_refused_too() -> Outcome {
    let rig = refusing()?;
    assert_eq!(refused(&rig, rig.kv_put("db/password", SECRET)), "db/password");
    assert_eq!(refused(&rig, rig.kv_put("db/password", &b"caf\xe9"[..])), "db/password");
    assert_eq!(refused(&rig, rig.kv_acquire("db", URL, MINUTE)), "db");
    assert_eq!(refused(&rig, rig.create_stream(clicks()).reason(URL)), "reason");
    let silence = rig.add_silence(FeedFilter::default(), None, START.plus(MINUTE), URL);
    assert_eq!(refused(&rig, silence), "reason");
    let named = new_clicks(1).with_properties([(LOGICAL_NAME_PROPERTY, URL)]);
    let field = refused(&rig, rig.create_stream(named));
    assert_eq!(field, format!("properties.{LOGICAL_NAME_PROPERTY}"));

    let generation = || rig.store().status().map(|it| it.projections[0].generation);
    let before = generation()?;
    assert_eq!(code(rig.store().rebuild().reason(URL).run()), ErrorCode::InvalidArgument);
    assert_eq!(generation()?, before);

    rig.kv_put("db/password", "env:DB_PASSWORD").run()?;
    rig.create_stream(clicks()).reason("see http://wiki:8080 or ask ops@lake.example").run()?;
    Ok(())
}

#[test]
fn an_atomic_write_names_the_step_even_if_a_later_one_removes_the_secret() -> Outcome {
    let rig = refusing()?;
    let steps = [
        rig.drop_stream(&id("old"), true).into_step()?,
        rig.kv_delete("none").into_step()?,
        rig.kv_put("password", SECRET).into_step()?,
        rig.kv_delete("password").into_step()?,
    ];
    for count in [3, 4] {
        let refusal = rig.atomically(steps[..count].to_vec()).submit().wait_detailed().unwrap_err();
        assert_eq!((refusal.step, refusal.error.code()), (Some(2), ErrorCode::InvalidArgument));
    }
    assert_eq!(rig.head(), 1);
    Ok(())
}

#[test]
fn a_plan_may_keep_a_stored_secret_but_not_bring_one() -> Outcome {
    let rig = Rig::built_in()?;
    rig.register_table_catalog(lake().with_connection(INLINE)).run()?;
    rig.store().refuse_inline_secrets().run()?;
    let plan = |password| {
        let text = format!(
            "[[table_catalogs]]\nname = 'lake'\ntype = 'delta'\nconnection.password = '{password}'"
        );
        rig.plan(&parse_document(&text).unwrap(), Default::default())
    };
    let refusal = plan("hunter3").unwrap_err().to_string();
    assert!(refusal.contains("connection.password") && !refusal.contains("hunter"), "{refusal}");

    plan(secrets::REDACTED)?.apply()?;
    let stored = rig.get_table_catalog("lake")?.unwrap();
    assert_eq!((stored.kind, &stored.connection["password"]), (TableCatalogType::Delta, SECRET));
    Ok(())
}

#[test]
fn a_record_with_an_old_secret_can_be_changed_and_dropped_but_gets_no_other() -> Outcome {
    on_each_storage(|rig| {
        let policy = || to_lake().with_connection_overrides(INLINE);
        rig.register_table_catalog(lake().with_connection(INLINE)).run()?;
        rig.set_default_materialization(policy()).run()?;
        rig.create_namespace(Namespace::new(NAMESPACE).with_properties(INLINE)).run()?;
        rig.create_stream(new_clicks(1).with_properties(INLINE)).run()?;
        rig.kv_put("password", SECRET).run()?;
        let until = START.plus(MINUTE);
        let silence = rig.add_silence(FeedFilter::default(), None, until, URL).run()?;
        rig.store().refuse_inline_secrets().run()?;

        let replace = |map: &[(&str, &str)], revision| {
            let properties = Properties::from_iter(map.iter().copied());
            rig.replace_stream_properties(&clicks(), properties, revision)
        };
        assert_eq!(refused(rig, replace(&[("password", "other")], 1)), "properties.password");
        assert_eq!(refused(rig, replace(&[("token", SECRET)], 1)), "properties.token");
        let copied = rig.set_stream_materialization(&clicks(), policy());
        assert_eq!(refused(rig, copied), "connection_overrides.password");
        assert_eq!(refused(rig, rig.kv_put("password", "other")), "password");

        let update = TableCatalogUpdate::new("lake").with_connection([("uri", "thrift://lake")]);
        rig.update_table_catalog(update).run()?;
        rig.set_default_materialization(policy().with_catalog_ref("pond")).run()?;
        rig.set_namespace_properties(NAMESPACE, [("owner", "web")]).run()?;
        rig.kv_put("password", SECRET).run()?;
        assert!(rig.end_silence(silence.id).run()?);
        replace(&[("password", SECRET), ("tier", "gold")], 1).run()?;
        rig.set_stream_materialization(&clicks(), to_lake()).run()?;
        assert_eq!(rig.increase_partitions(&clicks(), 3).run()?.layout.log_count(), 3);
        assert!(rig.drop_stream(&clicks(), true).run()?);
        assert!(rig.drop_namespace(NAMESPACE).run()?);
        Ok(())
    })
}

#[test]
fn work_that_was_promised_with_a_secret_is_still_finished() -> Outcome {
    let (mut rig, storage) = Rig::staged()?;
    let create = rig.create_stream(new_clicks(1).with_properties(INLINE)).reason(URL);
    interrupt(&storage, Fault::on(StorageOp::Provision), create);
    rig.store().refuse_inline_secrets().run()?;
    rig.reopen()?;
    rig.store().run_until_idle()?;
    assert!(rig.stream_exists(&clicks())?);
    Ok(())
}

#[test]
fn a_new_receipt_is_refused_and_an_old_one_holds_no_checkpoint_back() -> Outcome {
    let rig = Rig::built_in()?;
    let consumer = "mirror".parse()?;
    let fence = rig.acquire_lease(&consumer, Family::Streams, "me".parse()?, MINUTE).run()?.fence;
    let next_cursor = |name| {
        rig.create_stream(id(name)).run()?;
        Ok::<_, Error>(envelopes(&rig, Family::Streams)?.pop().unwrap().cursor)
    };
    rig.checkpoint_with_receipt(&consumer, fence, next_cursor("a")?, "1", URL).run()?;
    rig.store().refuse_inline_secrets().run()?;

    let other = format!("{URL}/other");
    let checkpoint = rig.checkpoint_with_receipt(&consumer, fence, next_cursor("b")?, "1", &other);
    assert_eq!(refused(&rig, checkpoint), "receipt");
    rig.checkpoint(&consumer, fence, next_cursor("c")?, "1").run()?;
    Ok(())
}

#[test]
fn a_failure_that_quotes_a_secret_is_logged_without_it() -> Outcome {
    let rig = refusing()?;
    rig.create(1)?;
    let runner = rig.consumer(&"mirror".parse()?, Family::Streams).with_attempts_max(1);
    let stopped = runner.with_follow(false).run(|_| Err(format!("{URL} is down").into()));
    assert_eq!(code(stopped), ErrorCode::Poisoned);
    let diagnostic = rig.list_diagnostics()?.next().unwrap()?;
    assert_eq!(diagnostic.message, "postgres://<redacted>@db is down");
    Ok(())
}
