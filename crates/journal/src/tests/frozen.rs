//! A state folder in format 1 stays readable. `fixtures/state-v1/freeze.sh` made it.

use super::*;
use butler_adapters::secret_store::{EncryptedDir, FolderStore, Keyring};
use butler_model::{Outcome, StepKind};
use butler_spec::Spec;

fn frozen() -> Lab {
    Lab::copy_of(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/state-v1/lab"))
}

#[test]
fn it_verifies_and_replays_to_the_cluster_that_it_describes() {
    let lab = frozen();
    let records = verify(&lab.folder).unwrap();
    let outcomes: Vec<_> = (records.iter())
        .filter_map(|record| match record.entry.event {
            Event::RunFinished { outcome, .. } => Some((record.entry.run, outcome)),
            _ => None,
        })
        .collect();
    assert_eq!(outcomes, [2, 3, 4].map(|run| (run, Outcome::Succeeded)));

    let Opened { state, repair, .. } = open(&lab.folder).unwrap();
    assert_eq!(repair, None);
    assert_eq!(state.cluster().unwrap().phase(), Phase::GitOps);
    assert_eq!(state.key(&StepKind::Etcd.id()).incarnation, 2);
    let names: Vec<_> = state.nodes().iter().map(|it| it.name.to_string()).collect();
    assert_eq!(names, ["lab-cp-1", "lab-worker-1"]);

    let secret_store = FolderStore(EncryptedDir::new(lab.folder.path(), Keyring::of(None)));
    let stored = secret_store.spec(state.spec().unwrap()).unwrap();
    let spec: Spec = serde_json::from_slice(&stored).unwrap();
    assert_eq!(spec.talos.config_version, spec.talos.version);
    for node in spec.nodes(&state) {
        assert!(
            !butler_plan::lacks_config(&spec, &state, &node),
            "{}",
            node.name
        );
    }
    assert_eq!(spec.pools[1].max_unavailable, 1);
    assert_eq!(spec.gitops.unwrap().path, "clusters/lab");
}

#[test]
fn either_copy_alone_holds_all_of_it() {
    for copy in ["log", "events.jsonl"] {
        let lab = frozen();
        let records = read(&lab.folder).unwrap();
        lab.remove(copy);
        assert!(open(&lab.folder).unwrap().repair.is_some());
        assert_eq!(verify(&lab.folder).unwrap(), records);
    }
}

#[test]
fn its_events_are_still_written_byte_for_byte_the_same() {
    let records = read(&frozen().folder).unwrap();
    assert_eq!(chain(records.iter().map(|it| it.entry.clone())), records);
}
