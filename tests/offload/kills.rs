//! Kills a real process at every step of an upload, a merge, a trim and a snapshot.

use std::{
    collections::BTreeSet,
    env, fs,
    path::PathBuf,
    process::{self, Command, Stdio},
    sync::atomic::{AtomicU64, Ordering::SeqCst},
};

use streambook::{audit::Moment, *};

use crate::{
    bucket::{Fate, TestCloud, Verb},
    support::*,
    trace::on_each_step,
};

const ROOT_VARIABLE: &str = "STREAMBOOK_KILLED_ROOT";
const STEP_VARIABLE: &str = "STREAMBOOK_KILLED_AT";
const STEPS: [&str; 8] = [
    "Delete",
    "Put",
    "offload.checked",
    "offload.merged",
    "offload.segment",
    "offload.trimmed",
    "offload.uploaded",
    "snapshot.taken",
];

/// Offloads once, and dies at the step that the environment numbers, after writing down its name.
#[test]
#[ignore = "the other test of this file runs it"]
fn child() {
    static STEPS_SEEN: AtomicU64 = AtomicU64::new(0);
    let Some(root) = env::var_os(ROOT_VARIABLE).map(PathBuf::from) else { return };
    let fatal: u64 = env::var(STEP_VARIABLE).unwrap().parse().unwrap();
    let note = root.join("step");
    let reach = move |step: &str| {
        let is_own =
            ["offload.", "snapshot.", "Put", "Delete"].iter().any(|it| step.starts_with(it));
        if is_own && STEPS_SEEN.fetch_add(1, SeqCst) == fatal {
            fs::write(&note, step).unwrap();
            Command::new("sh")
                .args(["-c", &format!("kill -9 {}", process::id())])
                .status()
                .unwrap();
        }
    };
    on_each_step(reach.clone());
    let cloud = TestCloud::new(&root);
    cloud.on_request(move |verb: Verb, _| {
        reach(&format!("{verb:?}"));
        Fate::Done
    });
    let options = options_in(cloud).with_snapshot_entries(Some(10));
    let store = Store::open_with(root.join("store"), options).unwrap();
    assert_eq!(store.offload(&trim_all()).unwrap().trimmed, at(16));
}

#[test]
fn a_kill_at_any_step_loses_nothing_and_the_next_round_finishes() {
    // The eighth segment makes a merge due.
    let template = Site::trimmed(&[2; 7]);
    template.write(&template.open(), 2);
    let digests = replayed_digests(&template.audit(), Moment::Head);

    let mut steps = BTreeSet::new();
    for fatal in 0.. {
        let site = Site::new();
        copy_dir(&template.dir, &site.dir);
        copy_dir(&template.beside("bucket"), &site.beside("bucket"));
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(["--exact", "kills::child", "--ignored"]).stdout(Stdio::null());
        child.env(ROOT_VARIABLE, site.beside("")).env(STEP_VARIABLE, fatal.to_string());
        if child.status().unwrap().success() {
            break;
        }
        let step = fs::read_to_string(site.beside("step")).unwrap();

        assert!(site.bucket().replay(Moment::Head).unwrap().index >= at(14), "{step}");
        let store = site.open_with_snapshots(site.options());
        assert_eq!(watched(&store, Start::Beginning), ((1..=16).collect(), None), "{step}");
        assert_eq!(store.offload(&trim_all()).unwrap().trimmed, at(16), "{step}");
        assert_eq!(
            (site.segments().len(), site.restored_digests(Moment::Head)),
            (1, digests.clone()),
            "{step}"
        );
        steps.insert(step);
    }
    assert_eq!(steps, STEPS.map(String::from).into());
}
