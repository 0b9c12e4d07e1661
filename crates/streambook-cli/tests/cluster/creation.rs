//! Power cuts while a store's directories and databases are created.

use std::{net::TcpListener, process::Stdio};

use fastrand::Rng;

use crate::{
    machine::Machine,
    members::{Process, run_with_retries, serve},
    support::{Run, Sandbox},
    wait::wait_until,
};

#[test]
fn a_store_under_new_parents_survives_a_power_cut() {
    let sandbox = Sandbox::empty();
    let mut machine = Machine::new(&sandbox.path("machine"));
    let dir = "--dir machine/disk/new/parents/store";
    let mut init = sandbox.command(&format!("{dir} init"));
    machine.attach(&mut init);
    Run::from(init.output().unwrap()).exits(0);
    // With this seed, nothing survives that was not synced.
    machine.cut_power(&mut (0..).map(Rng::with_seed).find(|it| !it.clone().bool()).unwrap());
    sandbox.ok(&format!("{dir} verify"));
}

#[test]
fn a_member_that_is_killed_at_any_sync_of_a_new_raft_directory_starts_again() {
    let sandbox = Sandbox::empty();
    let free = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let flags = format!("--listen 127.0.0.1:0 --peers 1={free}");
    let dir = "machine/disk/store";
    for sync in 1.. {
        let mut machine = Machine::new(&sandbox.path("machine"));
        let mut first = serve(&sandbox, 1, dir, &flags);
        machine.plan_death(sync, "/store/raft*");
        machine.set_armed(true);
        machine.attach(&mut first);
        let mut first = first.stdout(Stdio::null()).spawn().unwrap();
        wait_until("the member dies", || first.try_wait().unwrap().is_some());
        let was_created = machine.store().join("raft.witness").exists();

        let second = Process::spawn(serve(&sandbox, 1, dir, &flags)).unwrap();
        run_with_retries(&sandbox, &format!("--url {} namespace create md", second.url)).exits(0);
        if was_created {
            assert!(sync > 5, "only {sync} syncs");
            break;
        }
    }
}
