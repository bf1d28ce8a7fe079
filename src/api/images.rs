//! The agent's calls about its image store.

use std::io;
use std::sync::Arc;

use protocol::authorization::{Action, Caller};
use protocol::v1;
use provisioner::{ProvisionError, Pull, Reference, Store};

use super::{AgentApi, ApiError, Daemon};

#[derive(Clone)]
pub struct ImageStore {
    pub store: Arc<Store>,
    /// What no prune removes.
    pub excluded: Vec<Reference>,
}

impl ImageStore {
    pub async fn prune(&self, mut excluded: Vec<Reference>) -> Result<(), ProvisionError> {
        excluded.extend_from_slice(&self.excluded);
        let store = self.store.clone();
        process::blocking(move || store.prune(&excluded)).await
    }
}

/// Images of other types are never in the store, so they are passed over.
pub fn references(images: &[v1::Image]) -> Result<Vec<Reference>, ProvisionError> {
    images.iter().filter(|image| image.r#type() == v1::image::Type::Docker).map(Reference::of).collect()
}

impl AgentApi {
    pub(super) async fn prune_images(&self, excluded: &[v1::Image]) -> Result<(), ApiError> {
        let excluded = references(excluded).map_err(ApiError::invalid)?;
        let Some(images) = &self.images else { return Ok(()) };
        images.prune(excluded).await.map_err(|error| ApiError::Io(io::Error::other(error)))
    }

    /// A pull is nobody's in particular, so it is shown only to those who may view every container.
    pub fn pulls(&self, caller: &Caller) -> Result<Vec<Pull>, ApiError> {
        let images = self.images.iter().filter(|_| self.approver(caller).may_on_all(Action::ViewContainer));
        Ok(images.flat_map(|images| images.store.pulls()).collect())
    }
}
