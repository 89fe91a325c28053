//! The images that hosts download.

use super::*;

#[tokio::test]
async fn an_image_may_be_missing_only_while_its_schematic_has_yet_to_be_uploaded() {
    let foreign = format!("schematic: {}", "c".repeat(64));
    for (worker, uploads_schematics, passes) in [
        ("extensions: [iscsi-tools]", true, true),
        ("extensions: [iscsi-tools]", false, false),
        (foreign.as_str(), true, false),
    ] {
        let storages = json!([{"storage": "images", "content": "iso"}]);
        let mut steps = vec![hosts(), ("GET /nodes/a/storage", Ok(storages))];
        for reply in [
            Ok(json!({})),
            Err((500, "invalid server response: '404 Not Found'")),
        ] {
            steps.extend([
                ("GET /nodes/a/tasks", Ok(json!([]))),
                ("GET /nodes/a/storage/images/content", Ok(json!([]))),
                ("GET /nodes/a/query-url-metadata", reply),
            ]);
        }
        let spec = spec(worker);
        let work = Work {
            uploads_schematics,
            ..work(&spec)
        };
        let outcome = Script::of(&spec, steps)
            .await
            .proxmox
            .check(Check::Image, &work)
            .await;
        assert_eq!(
            matches!(outcome, Ok(Some(Finding::Fine(_)))),
            passes,
            "{outcome:?}"
        );
    }
}

#[tokio::test]
async fn shared_storage_needs_one_download_and_only_downloads_are_deleted() {
    let storages = json!([{"storage": "images", "content": "vztmpl,iso", "shared": 1}]);
    let script = Script::new(vec![("GET /nodes/a/storage", Ok(storages))]).await;
    let mut assets = script.proxmox.assets(&claim().cluster).await.unwrap();
    let mut asset = assets.pop().unwrap();
    assert!(assets.is_empty() && asset.id.contains(&claim().cluster.id.to_string()));

    asset.id = "images:iso/talos.iso".into();
    assert_eq!(
        kind(&script.proxmox.delete_asset(&asset).await.unwrap_err()),
        "refused"
    );
}

#[tokio::test]
async fn a_disk_image_takes_a_recent_release_and_a_storage_for_imports() {
    for (release, content, obstacle) in [
        ("9.0", Some("iso,import"), None),
        ("8.10", Some("import"), None),
        ("8.4", Some("iso,backup"), Some("`import` content")),
        ("8.3", None, Some("Proxmox VE 8.3")),
    ] {
        let mut steps = vec![
            hosts(),
            ("GET /nodes/a/version", Ok(json!({"release": release}))),
        ];
        let storages = content.map(|it| json!([{"storage": "images", "content": it}]));
        steps.extend(storages.map(|it| ("GET /nodes/a/storage", Ok(it))));
        let script = Script::new(steps).await;
        match (
            script.proxmox.disk_image_obstacle().await.unwrap(),
            obstacle,
        ) {
            (Some(found), Some(expected)) => assert!(found.contains(expected), "{found}"),
            (found, expected) => assert_eq!(found.as_deref(), expected),
        }
    }
}
