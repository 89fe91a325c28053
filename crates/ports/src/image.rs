//! A container image on a node.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    /// What it is the image of, such as `kubelet`.
    pub part: &'static str,
    /// As a machine config spells it.
    pub reference: String,
    pub store: ImageStore,
}

/// A node keeps images in several places, and whatever runs one looks in only one of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ImageStore {
    /// An upgrade's. A reboot may empty it.
    Installers,
    /// Of Talos' own services: the kubelet and etcd.
    Services,
    Pods,
}

/// Its part and its tag, which is short enough for a list.
impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.reference.rsplit('/').next().unwrap_or_default();
        let tagged = name.split_once('@').map_or(name, |(tagged, _)| tagged);
        match tagged.split_once(':') {
            Some((_, tag)) => write!(f, "{} {tag}", self.part),
            None => f.write_str(self.part),
        }
    }
}
