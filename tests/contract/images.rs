//! The Image Factory, and what a node says of the image that it runs.

use secrecy::ExposeSecret;
use serde_json::json;

use super::day_two::{PULL, render};
use super::until;
use butler_model::{Digest, Role};
use butler_ports::{NodeRef, NodeStatus, Ports, System};
use butler_spec::{Patch, Schematic, Spec};

pub async fn one_reboot_brings_another_image_and_a_staged_config(
    ports: &Ports,
    spec: &Spec,
    worker: NodeRef,
) {
    let (talos, factory) = (&ports.talos, &ports.factory);
    let catalog = factory.catalog(spec.talos.version).await.unwrap();
    assert!(
        catalog
            .extensions
            .contains(&"siderolabs/iscsi-tools".into())
    );
    assert!(catalog.overlays.contains(&"rpi_generic".into()));

    let mut image = spec.talos.image();
    let before = talos.system(worker).await.unwrap();
    assert_eq!(
        (before.schematic, before.secure_boot),
        (Some(image.schematic), false)
    );
    image.recipe = Schematic::usual(spec.abilities());
    image.recipe.kernel_args = vec!["mitigations=auto".into()];
    image.schematic = image.recipe.id();
    let installer = spec.installer(&image);
    assert_eq!(
        factory.upload(&image.recipe.to_yaml()).await,
        Ok(image.schematic)
    );

    let mut patched = spec.clone();
    patched
        .pools
        .iter_mut()
        .for_each(|it| it.profile.image = Some(image.clone()));
    patched.talos.patches.push(Patch {
        origin: "talos.patches[0]".into(),
        yaml: json!({"machine": {"udev": {"rules": ["# another rule"]}}}).to_string(),
    });
    let config = render(ports, &patched, Role::Worker).await;
    let digest = Digest::of(config.expose_secret());
    let runs_it = async || {
        let is_ours = |it: &NodeStatus| matches!(it, NodeStatus::Ours { .. });
        let status = until(async || talos.probe(worker.address).await, is_ours).await;
        matches!(status, NodeStatus::Ours { config, .. } if config == digest)
    };
    talos.stage_config(worker, &config).await.unwrap();
    assert!(!runs_it().await);
    assert_eq!(talos.system(worker).await.unwrap(), before);

    talos.upgrade(worker, &installer, PULL).await.unwrap();
    let has_rebooted = |it: &System| it.boot_id != before.boot_id;
    let after = until(async || talos.system(worker).await, has_rebooted).await;
    assert_eq!(after.schematic, Some(image.schematic));
    assert!(after.kernel_args.contains(&image.recipe.kernel_args[0]));
    assert!(runs_it().await);
}
