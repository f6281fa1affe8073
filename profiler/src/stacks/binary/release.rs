//! Which files must not be held once they are out of use, and what is kept of them.

use std::{
    os::unix::fs::MetadataExt,
    sync::{Arc, LazyLock, PoisonError},
};

use super::{Binary, Origin, root::RootId};
use crate::sys::files::descriptor_path;

static OWN_ROOT: LazyLock<Option<RootId>> = LazyLock::new(|| RootId::of("/"));

impl Binary {
    /// Whether holding it could keep space from being freed, or a mount from being removed. Only a
    /// file that still has a name on our own root's mount does neither.
    pub fn is_in_the_way(&self) -> bool {
        if self.origin.root.is_some() || self.stamp.is_none() {
            return self.origin.root.is_some();
        }
        let held = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        !held.as_ref().is_some_and(|file| {
            let place = RootId::of(&descriptor_path(file).to_string_lossy());
            file.metadata().is_ok_and(|status| status.nlink() > 0)
                && place.map(RootId::mount) == OWN_ROOT.map(RootId::mount)
        })
    }

    /// The same id, path and headers, with nothing held open.
    pub fn without_contents(&self) -> Arc<Self> {
        Arc::clone(self.released.get_or_init(|| {
            Arc::new(Self {
                id: self.id,
                path: self.path.clone(),
                headers: self.headers.clone(),
                has_released_root: self.origin.root.is_some(),
                ..Self::new(Origin::default(), None)
            })
        }))
    }

    /// Whether it came from another root than ours, which can no longer be looked at.
    pub fn has_released_root(&self) -> bool {
        self.has_released_root
    }
}
