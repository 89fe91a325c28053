//! Local copies of the API's objects, kept current by watching.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::api::{self, Api};
use super::objects::{Metadata, Object};

const RELIST_PAUSE: Duration = Duration::from_millis(200);

/// A write that changes nothing causes no event, so the wait for one has to end.
const CATCH_UP_LIMIT: Duration = Duration::from_secs(1);

/// Every object of one kind, by namespace and name, at one revision.
pub struct Snapshot<T> {
    objects: BTreeMap<(String, String), Arc<T>>,
    revision: u64,
}

impl<T> Snapshot<T> {
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.objects.values().map(Arc::as_ref)
    }
}

impl<Spec, Status> Snapshot<Object<Spec, Status>> {
    fn record(&mut self, event: Event<Object<Spec, Status>>) {
        let metadata = &event.object.metadata;
        let key = (metadata.namespace.clone(), metadata.name.clone());
        self.revision = metadata.revision();
        match event.r#type {
            Change::Added | Change::Modified => self.objects.insert(key, Arc::new(event.object)),
            Change::Deleted => self.objects.remove(&key),
        };
    }
}

/// Follows one collection for as long as any clone lives.
#[derive(Clone)]
pub struct Mirror<T> {
    state: watch::Receiver<Snapshot<T>>,
    _following: Arc<JoinSet<()>>,
}

impl<Spec, Status> Mirror<Object<Spec, Status>>
where
    Spec: DeserializeOwned + Default + Send + Sync + 'static,
    Status: DeserializeOwned + Default + Send + Sync + 'static,
{
    /// Starts out empty, and keeps trying while the collection's kind is unknown.
    pub fn follow(api: &Api, collection: &'static str) -> Self {
        let (publish, state) = watch::channel(Snapshot {
            objects: BTreeMap::new(),
            revision: 0,
        });
        let api = api.clone();
        let mut following = JoinSet::new();
        following.spawn(async move {
            loop {
                if let Err(error) = list_then_watch(&api, collection, &publish).await {
                    tracing::debug!(collection, %error, "a watch ended");
                }
                sleep(RELIST_PAUSE).await;
            }
        });
        Self {
            state,
            _following: Arc::new(following),
        }
    }
}

impl<T> Mirror<T> {
    /// The objects as they are now. Do not hold on to them across an `await`.
    pub fn read(&mut self) -> watch::Ref<'_, Snapshot<T>> {
        self.state.borrow_and_update()
    }

    /// The objects as they are now, to keep.
    pub fn copy(&mut self) -> Vec<Arc<T>> {
        self.read().objects.values().cloned().collect()
    }

    /// Waits for a change since the last read.
    pub async fn changed(&mut self) {
        super::world::changed(&mut self.state).await;
    }

    /// Waits until one of our own writes shows, so that it is not made twice.
    pub async fn catch_up(&self, revision: u64) {
        let mut state = self.state.clone();
        let shown = state.wait_for(|snapshot| snapshot.revision >= revision);
        drop(timeout(CATCH_UP_LIMIT, shown).await);
    }
}

#[derive(Deserialize)]
struct List<T> {
    metadata: Metadata,
    items: Vec<T>,
}

#[derive(Deserialize)]
struct Event<T> {
    r#type: Change,
    object: T,
}

/// An `ERROR` event fails to parse, which ends the watch as it should.
#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Change {
    Added,
    Modified,
    Deleted,
}

/// A streaming list would save a request, but needs a newer etcd than the sandbox may be given.
async fn list_then_watch<Spec, Status>(
    api: &Api,
    collection: &str,
    publish: &watch::Sender<Snapshot<Object<Spec, Status>>>,
) -> api::Result<()>
where
    Spec: DeserializeOwned + Default,
    Status: DeserializeOwned + Default,
{
    let list: List<_> = api.get(collection).await?;
    let revision = list.metadata.revision();
    publish.send_modify(|snapshot| {
        snapshot.objects.clear();
        for object in list.items {
            let r#type = Change::Added;
            snapshot.record(Event { r#type, object });
        }
        snapshot.revision = revision;
    });

    let watch = format!("{collection}?watch=true&resourceVersion={revision}");
    let mut lines = api.watch(&watch).await?;
    while let Some(events) = lines.next().await? {
        publish.send_modify(|snapshot| {
            for event in events {
                snapshot.record(event);
            }
        });
    }
    Ok(())
}
