//! Where the image comes from.

use std::fs;

use serde_json::{Value as Json, json};

use crate::host::{Fault, UP, inventory, iso, on_a_host, run, running, source_of, virsh, volumes};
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

#[test]
fn each_disk_is_a_whole_copy_of_a_disk_image_grown_to_its_size() {
    on_a_host(|mut host| {
        let before = inventory();
        let [raw, image] =
            ["talos.raw", "talos.qcow2"].map(|it| host.lab.path(it).display().to_string());
        fs::write(&raw, iso("talos")).unwrap();
        host.set("image", "talos.qcow2");
        host.edit(|file| file["pools"][1]["disk"] = "12GiB".into());
        run(&format!("qemu-img create -f qcow2 -b {raw} -F raw {image}"));
        host.lab.butler("plan").exits(1, &["with no backing file"]);
        run(&format!("qemu-img convert -O qcow2 {raw} {image}"));
        let said = ["boot from a disk image", "clearcpuid=cx16"];
        assert!(
            said.iter()
                .all(|it| host.lab.butler("plan").ok().contains(it))
        );

        host.kill_at(UP, "vol-resize", Fault::HangBefore);
        host.lab.butler(UP).ok();
        assert_eq!(running().len(), 2);
        assert!(!virsh("domblklist lab-worker-1").contains(".iso"));
        let disks = volumes(".qcow2");
        let disk = disks.iter().find(|it| it.contains("worker")).unwrap();
        let info: Json =
            serde_json::from_str(&run(&format!("qemu-img info -U --output json {disk}"))).unwrap();
        assert_eq!(
            (&info["virtual-size"], info.get("backing-filename")),
            (&(12_u64 << 30).into(), None)
        );
        run(&format!("qemu-img compare -U {raw} {disk}"));
        host.destroy(&before);
    });
}

#[test]
fn each_node_boots_the_image_of_its_own_schematic() {
    on_a_host(|mut host| {
        let before = inventory();
        let web = host.lab.path("web");
        fs::create_dir(&web).unwrap();
        host.set("image", Json::Null);
        host.edit(|file| {
            file["talos"] = json!({"factory": web::serve(web.clone()), "version": "v1.13.9"});
            file["pools"][1]["kernelArgs"] = json!(["quiet"]);
        });
        // The factory has no image of a schematic that it has not been given.
        host.lab.butler("plan --skip-check extensions").ok();

        let nodes = ["lab-cp-1", "lab-worker-1"];
        host.edit(|file| _ = file["pools"][1]["kernelArgs"].take());
        for (pool, node) in nodes.into_iter().enumerate() {
            let schematic = web::sha256(node);
            let folder = web.join(format!("image/{schematic}/v1.13.9"));
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("metal-amd64.iso"), iso(node)).unwrap();
            host.edit(|file| file["pools"][pool]["schematic"] = schematic.into());
        }
        host.lab.butler(UP).ok();
        for node in nodes {
            assert!(fs::read(source_of(node, "sda")).unwrap() == iso(node));
        }
        host.destroy(&before);
    });
}
