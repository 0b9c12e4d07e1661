//! Searches by part of a name.

use std::collections::BTreeMap;

use streambook::*;

use crate::support::*;

const MIB: usize = 1024 * 1024;

fn named(id: &str, logical_name: &str) -> Result<NewStream> {
    let id: StreamIdentifier = id.parse()?;
    Ok(NewStream::new(id).with_properties([(LOGICAL_NAME_PROPERTY, logical_name)]))
}

/// Returns each match as `KIND NAME`.
fn found(catalog: &Catalog, text: &str) -> Result<Vec<String>> {
    let matches = catalog.search(text, limits::MATCHES_MAX)?;
    Ok(matches.items.iter().map(|it| format!("{} {}", it.kind(), it.name())).collect())
}

#[test]
fn every_kind_is_found_by_part_of_a_name_in_any_case() -> Outcome {
    let rig = Rig::built_in()?;
    rig.create_namespace("kraken-empty").run()?;
    rig.create_stream(named("Kraken/fills", "fills")?).run()?;
    rig.create_stream(named("md/7f3", "kraken.trades")?).run()?;
    rig.create_stream(named("md/Straße", "ΟΔΟΣ")?).run()?;
    rig.drop_stream(&"md/kraken-old".parse()?, false).run()?;
    rig.declare([Declaration::new(FeedKey::new("kraken", "spot", "SPXW  26", "trades"))]).run()?;
    rig.observe([Observation::new(FeedKey::new("x", "spot", "KRAK", "undeclared"))]).run()?;

    let all = [
        "namespace Kraken",
        "namespace kraken-empty",
        "stream Kraken/fills",
        "stream md/7f3",
        "tombstone md/kraken-old",
        "feed kraken/spot/SPXW  26/trades",
        "feed x/spot/KRAK/undeclared",
    ];
    assert_eq!(found(&rig, " kRAK\t")?, all);
    assert_eq!(found(&rig, "MD/7")?, ["stream md/7f3"]);
    assert_eq!(found(&rig, "w  2")?, [all[5]]);
    for text in ["STRASSE", "οδοσ", "δος"] {
        assert_eq!(found(&rig, text)?, ["stream md/Straße"], "{text}");
    }
    for text in ["w 2", "trades\nmd", "k.*n"] {
        assert!(found(&rig, text)?.is_empty(), "{text}");
    }

    let first = rig.search("krak", 1)?;
    assert_eq!(first.items.len(), 4);
    assert_eq!(first.more, [MatchKind::Namespace, MatchKind::Stream, MatchKind::Feed]);
    assert_eq!((rig.search("krak", 2)?.more, first.index.get()), (Vec::new(), rig.head()));
    Ok(())
}

#[test]
fn a_blank_text_and_a_wrong_limit_are_refused() -> Outcome {
    let rig = Rig::built_in()?;
    assert_eq!(code(rig.search(" ", 1)), ErrorCode::InvalidArgument);
    assert_eq!(code(rig.search("a", 0)), ErrorCode::InvalidArgument);
    assert_eq!(code(rig.search("a", limits::MATCHES_MAX + 1)), ErrorCode::LimitExceeded);
    assert_eq!(code(rig.search(&"a".repeat(1025), 1)), ErrorCode::LimitExceeded);
    Ok(())
}

#[test]
fn neither_a_secret_nor_another_tenant_is_searched() -> Outcome {
    let rig = Rig::built_in()?;
    let other: TenantName = "default-2".parse()?;
    rig.store().create_tenant(&other).run()?;
    let other = rig.store().tenant(&other)?;
    assert!(found(&other, "hunter")?.is_empty());
    other.create_stream(named("md/hunter", "hunter")?).run()?;
    rig.create_stream(named("md/a", "postgres://app:hunter2@db")?).run()?;
    assert!(found(&rig, "hunter")?.is_empty());
    assert_eq!(rig.search("md/a", 1)?.items[0].logical_name(), None);
    assert_eq!(found(&other, "hunter")?, ["stream md/hunter"]);
    Ok(())
}

#[test]
fn long_logical_names_end_the_matches_early() -> Outcome {
    let rig = Rig::built_in()?;
    let logical_name = "x".repeat(limits::MATCHES_BYTES_MAX / 2);
    for id in ["md/a", "md/b", "md/c"] {
        rig.create_stream(named(id, &logical_name)?).run()?;
    }
    let matches = rig.search("xx", 10)?;
    assert_eq!((matches.items.len(), matches.more), (2, vec![MatchKind::Stream]));
    Ok(())
}

/// Returns hexadecimal digits that do not compress.
fn digits(seed: u64, count: usize) -> String {
    let mut bytes = vec![0; count / 2];
    blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof().fill(&mut bytes);
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Creates, renames and drops streams between searches, and compares each answer with a plain filter.
fn follow_changes(rounds: u64, creates_per_round: u64, logical_name_bytes: usize) -> Outcome {
    let mut rig = Rig::built_in()?;
    rig.reopen_with(rig.options.clone().with_memory_budget_bytes(8 * MIB))?;
    // A dropped stream has no logical name.
    let mut streams = BTreeMap::<StreamIdentifier, Option<String>>::new();
    let mut seeds = 0..;
    let mut random = |count| digits(seeds.next().unwrap_or_default(), count);
    for round in 1..=rounds {
        let mut steps = Vec::new();
        let mut texts = vec![random(6), "nothing".to_owned()];
        let live = streams.iter_mut().filter(|(_, logical_name)| logical_name.is_some());
        for (position, (id, logical_name)) in live.step_by(40).enumerate() {
            let new_name = (position % 2 == 0).then(|| random(logical_name_bytes));
            if position < 2 {
                let names = logical_name.iter().chain(&new_name).chain([&id.name]);
                texts.extend(names.map(|it| it[..12].to_owned()));
            }
            steps.push(match &new_name {
                Some(name) => rig
                    .replace_stream_properties(id, [(LOGICAL_NAME_PROPERTY, name.as_str())], round)
                    .into_step()?,
                None => rig.drop_stream(id, false).into_step()?,
            });
            *logical_name = new_name;
        }
        for number in 0..creates_per_round {
            let stream = named(&format!("n/{}", random(16)), &random(logical_name_bytes))?;
            let logical_name = stream.id.logical_name(&stream.properties).to_owned();
            texts.extend((number == 0).then(|| logical_name[..12].to_owned()));
            streams.insert(stream.id.clone(), Some(logical_name));
            steps.push(rig.create_stream(stream).into_step()?);
        }
        rig.atomically(steps).run()?;
        if round == rounds - 1 {
            rig.store().rebuild().run()?;
        }

        for text in texts {
            let matching = streams.iter().filter(|(id, logical_name)| {
                id.name.contains(&text)
                    || logical_name.as_ref().is_some_and(|it| it.contains(&text))
            });
            let kind_of = |is_live| if is_live { "stream" } else { "tombstone" };
            let mut expected =
                Vec::from_iter(matching.map(|(id, it)| format!("{} {id}", kind_of(it.is_some()))));
            expected.sort();
            assert_eq!(found(&rig, &text)?, expected, "{text} in round {round}");
        }
    }
    Ok(())
}

#[test]
fn a_search_sees_every_change_since_the_last() -> Outcome {
    follow_changes(12, 150, 40)
}

#[test]
fn a_search_is_whole_when_neither_the_names_nor_the_changes_fit_the_cache() -> Outcome {
    follow_changes(3, 400, 8000)
}

#[test]
fn an_acknowledged_stream_is_found_while_others_write_and_search() -> Outcome {
    let rig = Rig::built_in()?;
    let catalog: &Catalog = &rig;
    let create_and_find = |writer: u64| -> Outcome {
        for seed in (writer..400).step_by(4) {
            let logical_name = digits(seed, 200);
            catalog.create_stream(named(&format!("n/{seed}"), &logical_name)?).run()?;
            assert_eq!(found(catalog, &logical_name)?, [format!("stream n/{seed}")]);
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let writers = [0, 1, 2, 3].map(|writer| scope.spawn(move || create_and_find(writer)));
        writers.into_iter().try_for_each(|writer| writer.join().expect("no writer panics"))
    })
}
