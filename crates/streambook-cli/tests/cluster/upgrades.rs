//! Power cuts in the middle of an upgrade.

use std::{collections::BTreeSet, fs, path::Path};

use fastrand::Rng;
use serde_json::Value;
use streambook::{Format, Options, Store};

use crate::{
    machine::Machine,
    members::{Members, run_with_retries},
    support::Sandbox,
};

fn make_old_store(dir: &Path) {
    let store = Store::open_with(dir, Options::default().with_format(Format::V1)).unwrap();
    store.catalog().create_namespace("old").run().unwrap();
    store.close().unwrap();
}

fn named_format(store: &Path) -> u64 {
    let manifest = fs::read(store.join("store.json")).unwrap();
    serde_json::from_slice::<Value>(&manifest).unwrap()["format"].as_u64().unwrap()
}

fn raises_in(sandbox: &Sandbox, dir: &str) -> usize {
    sandbox.json(&format!("{dir} log dump --kind format_raised")).len()
}

#[test]
fn a_store_survives_a_power_cut_before_each_change_that_its_upgrade_makes() {
    let sandbox = Sandbox::empty();
    let dir = "--dir machine/disk/store";
    let mut states = BTreeSet::new();
    for change in 1.. {
        let mut machine = Machine::holding(&sandbox.path("machine"), make_old_store);
        let verify =
            format!("{dir} verify --anchor {}", sandbox.one(&format!("{dir} log head"))["anchor"]);
        let mut upgrade = sandbox.command(&format!("{dir} upgrade"));
        machine.plan_death(change, "/store*");
        machine.set_armed(true);
        machine.attach(&mut upgrade);
        let has_finished = upgrade.output().unwrap().status.success();
        machine.cut_power(&mut Rng::with_seed(change));

        let state = (named_format(&machine.store()), raises_in(&sandbox, dir));
        states.insert(state);
        sandbox.ok(&verify);
        sandbox.ok(&format!("{dir} upgrade"));
        sandbox.ok(&format!("{dir} kv put a 1"));
        sandbox.ok(&verify);
        assert_eq!(raises_in(&sandbox, dir), 1);
        if has_finished {
            assert_eq!(state, (2, 1));
            break;
        }
    }
    // An older release must never find an entry of format 2 behind a manifest of format 1.
    assert_eq!(states, BTreeSet::from([(1, 0), (2, 0), (2, 1)]));
}

#[test]
fn a_cluster_goes_on_after_its_members_lost_power_at_different_steps_of_an_upgrade() {
    let members = Members::on_machines(3, "", |node, root| {
        let mut machine = Machine::holding(root, |store| {
            if node == 1 {
                make_old_store(store);
            }
        });
        // The first member gets as far as the others let it.
        machine.plan_death([99, 1, 3][node as usize - 1], "/store/store.json*");
        machine
    });
    let run = |line: &str| run_with_retries(&members.sandbox, line);
    members.nodes.iter().for_each(|&node| members.machine(node).set_armed(true));
    members.sandbox.run("--dir 1 upgrade").exits(3);
    members.kill(&members.nodes);
    for &node in &members.nodes {
        members.machine(node).set_armed(false);
        members.machine(node).cut_power(&mut Rng::with_seed(node));
        members.start(node);
    }

    run("--dir 2 namespace create between --idempotency-key between").exits(0);
    assert_eq!(run("--dir 1 kv put a 1").exits(1).lines()[0]["error"]["code"], "upgrade_required");
    run("--dir 3 upgrade").exits(0);
    run("--dir 1 kv put a 1").exits(0);
    assert_eq!(run("--dir 2 cluster verify").exits(0).lines()[0]["verdict"], "ok");
    for &node in &members.nodes {
        let state = (
            named_format(&members.dir(node)),
            raises_in(&members.sandbox, &format!("--dir {node}")),
        );
        assert_eq!(state, (2, 1));
    }
}
