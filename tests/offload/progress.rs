//! Long-running work shows how far it has got.

use std::sync::{Arc, Mutex};

use streambook::{audit::Moment, *};

use crate::{bucket::Fate, support::*};

/// Returns what was running at each request to the bucket, which is in the middle of the work.
fn seen_during<T>(
    site: &Site,
    monitor: &ProgressMonitor,
    work: impl FnOnce() -> T,
) -> Vec<Progress> {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let (noted, watched) = (Arc::clone(&seen), monitor.clone());
    site.cloud.on_request(move |_, _| {
        noted.lock().unwrap().extend(watched.running());
        Fate::Done
    });
    work();
    assert_eq!(monitor.running(), []);
    std::mem::take(&mut seen.lock().unwrap())
}

#[test]
fn each_long_command_reports_a_rate_and_the_time_left() {
    // The entries are large, since the log is read ahead by bytes.
    let site = Site::new();
    let store = site.open();
    for _ in 0..12 {
        store.catalog().kv_put("key", vec![0; 1100 * 1024]).run().unwrap();
    }
    store.offload(&trim_all()).unwrap();
    store.close().unwrap();
    let monitor = ProgressMonitor::default();
    let options = site.options().with_progress(monitor.clone());
    let [store, bucket] = [site.audit(), site.bucket()].map(|it| it.with_options(options.clone()));
    let rebuild = || Store::open_with(&site.dir, options.clone())?.rebuild().run().map(drop);
    let verify = || {
        assert_ok(&store.verify(&[]));
        Ok(())
    };
    let commands: [(Activity, &dyn Fn() -> Result<()>); 9] = [
        (Activity::Verify, &verify),
        (Activity::Replay, &|| store.replay(Moment::Head).map(drop)),
        (Activity::Replay, &|| store.store_at(Moment::Head).map(drop)),
        (Activity::Search, &|| store.store_at(time_of(12)).map(drop)),
        (Activity::Export, &|| store.export(site.beside("archive"), ..).map(drop)),
        (Activity::Verify, &|| store.backup(site.beside("backup")).map(drop)),
        (Activity::Verify, &|| bucket.restore(site.beside("restored")).map(drop)),
        (Activity::Verify, &|| bucket.import(site.beside("imported"), Moment::Head).map(drop)),
        (Activity::Rebuild, &rebuild),
    ];
    for (activity, command) in commands {
        let seen = seen_during(&site, &monitor, || command().unwrap());
        let midway = seen.iter().find(|it| it.activity == activity && it.done == 3);
        let midway = midway.unwrap_or_else(|| panic!("{activity}: {seen:#?}"));
        assert!(midway.total == 12 && midway.left_ms.is_some(), "{midway:?}");
    }
}
