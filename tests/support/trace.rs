//! Lets a test react to the steps and the warnings that the library traces. Test suites include
//! this file with `#[path]`.
#![allow(dead_code, reason = "each suite uses only a part of this file")]

use std::{
    cell::RefCell,
    fmt::Debug,
    sync::{Once, OnceLock},
};

use tracing::{Event, Level, Metadata, Subscriber, field::Field, span};

const STEP_TARGET: &str = "streambook::step";

type StepListener = Box<dyn Fn(&str) + Send + Sync>;

struct StepHook {
    step: String,
    run: Box<dyn FnOnce()>,
}

static STEP_LISTENER: OnceLock<StepListener> = OnceLock::new();

thread_local! {
    static STEP_HOOK: RefCell<Option<StepHook>> = const { RefCell::new(None) };
    static WARNINGS: RefCell<String> = const { RefCell::new(String::new()) };
}

/// Runs `hook` once, when the calling thread next traces `step`.
pub fn at_step(step: &str, hook: impl FnOnce() + 'static) {
    subscribe();
    STEP_HOOK.set(Some(StepHook { step: step.to_owned(), run: Box::new(hook) }));
}

/// Calls `listener` with each step that any thread traces. A process can have one such listener.
pub fn on_each_step(listener: impl Fn(&str) + Send + Sync + 'static) {
    subscribe();
    assert!(STEP_LISTENER.set(Box::new(listener)).is_ok(), "the process already has a listener");
}

/// Runs `work`, and returns its result and the warnings that it logged on the calling thread.
pub fn with_warnings<T>(work: impl FnOnce() -> T) -> (T, String) {
    subscribe();
    WARNINGS.take();
    let result = work();
    (result, WARNINGS.take())
}

fn subscribe() {
    // A subscriber for one thread would miss a callsite that another thread reached first.
    static SUBSCRIBED: Once = Once::new();
    SUBSCRIBED.call_once(|| {
        assert!(tracing::subscriber::set_global_default(TestSubscriber).is_ok());
    });
}

fn step_reached(step: &str) {
    if let Some(listener) = STEP_LISTENER.get() {
        listener(step);
    }
    let due = STEP_HOOK.with_borrow_mut(|hook| hook.take_if(|hook| hook.step == step));
    if let Some(hook) = due {
        (hook.run)();
    }
}

struct TestSubscriber;

impl Subscriber for TestSubscriber {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == STEP_TARGET || *metadata.level() == Level::WARN
    }

    fn event(&self, event: &Event<'_>) {
        let is_step = event.metadata().target() == STEP_TARGET;
        event.record(&mut |field: &Field, value: &dyn Debug| {
            if !is_step {
                WARNINGS.with_borrow_mut(|text| *text += &format!("{value:?}\n"));
            } else if field.name() == "step" {
                step_reached(format!("{value:?}").trim_matches('"'));
            }
        });
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
