//! Where the image comes from.

use std::fs;

use serde_json::Value as Json;

use crate::host::{UP, inventory, iso, on_a_host, running, volumes};
use crate::web;

#[test]
fn an_image_is_downloaded_once_and_only_the_right_one_is_kept() {
    on_a_host(|mut host| {
        let before = inventory();
        let (served, right) = (host.lab.path("web/metal.iso"), iso("the right one"));
        let url = format!(
            "{}/metal.iso?signature=hunter2",
            web::serve(host.lab.path("web"))
        );
        host.set("image", Json::Null);
        host.set("imageUrl", url);
        host.lab.butler(UP).exits(1, &["metal.iso answered 404"]);
        host.lab.write(&served, "<html>Sign in</html>");
        host.lab.butler(UP).exits(1, &["is not an ISO image"]);

        host.set("imageSha256", web::sha256(&right));
        fs::write(&served, iso("another")).unwrap();
        host.lab
            .butler(UP)
            .exits(1, &[&web::sha256(iso("another"))]);
        assert_eq!((running().len(), volumes(".iso").len()), (0, 0));

        fs::write(&served, &right).unwrap();
        let said = ["downloaded 1.00 MiB of 1.00 MiB"];
        host.lab.butler(UP).exits(0, &said);
        host.destroy(&before);

        fs::remove_file(served).unwrap();
        host.edit(|file| file["name"] = "second".into());
        host.lab.butler(UP).ok();
        assert!(fs::read(&volumes(".iso")[0]).unwrap() == right);
        let said = host.lab.transcript() + &host.lab.read("state/lab/events.jsonl");
        assert!(!said.contains("hunter2"));
    });
}
