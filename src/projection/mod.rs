//! Custom projections: an embedder's appliers, each on a thread of its own, off the write path.

pub(crate) mod custom;
pub(crate) mod reader;
mod runner;

use std::sync::Arc;

use streambook_model::{Error, LogIndex, ProjectionName, Result};
use streambook_projector::Projector;

use self::custom::CustomProjection;
use crate::engine::Engine;

/// The custom projections of one open store.
pub(crate) struct CustomProjections(Vec<Arc<CustomProjection>>);

impl CustomProjections {
    pub(crate) fn new(projectors: Vec<Projector>, opened_at: LogIndex) -> Self {
        Self(
            projectors
                .into_iter()
                .map(|it| Arc::new(CustomProjection::new(it, opened_at)))
                .collect(),
        )
    }

    /// Starts a thread for each projection.
    pub(crate) fn start(&self, engine: &Arc<Engine>) -> Result<()> {
        for custom in &self.0 {
            let custom = Arc::clone(custom);
            engine.spawn("projection", move |engine| custom.run(engine))?;
        }
        Ok(())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<CustomProjection>> {
        self.0.iter()
    }

    pub(crate) fn get(&self, name: &ProjectionName) -> Result<&Arc<CustomProjection>> {
        let custom = self.iter().find(|custom| custom.name == *name);
        custom.ok_or_else(|| Error::NoSuchProjection(name.clone()))
    }

    /// Releases the derived database. Every later read fails.
    pub(crate) fn close(&self) {
        for custom in &self.0 {
            custom.close();
        }
    }
}
