//! `machine.ImageService` and `machine.LifecycleService`, from Talos 1.13. Their replies have no
//! envelope.

use prost::Message;

/// [`ListRequest`] to a stream of [`Listed`].
pub const LIST: &str = "/machine.ImageService/List";
/// [`PullRequest`] to a stream of [`Pulled`].
pub const PULL: &str = "/machine.ImageService/Pull";
/// [`UpgradeRequest`] to a stream of [`Upgraded`]. It only installs, and stops if the caller hangs up.
pub const UPGRADE: &str = "/machine.LifecycleService/Upgrade";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Message)]
pub struct Containerd {
    #[prost(int32, tag = "1")]
    pub driver: i32,
    #[prost(int32, tag = "2")]
    pub namespace: i32,
}

impl Containerd {
    /// Talos' own instance, which keeps its images in memory. The older Upgrade looks only there.
    pub const IN_MEMORY: Self = Self {
        driver: 0,
        namespace: 1,
    };
    /// Talos' own namespace in the CRI's instance, which keeps its images on EPHEMERAL.
    pub const SYSTEM: Self = Self {
        driver: 1,
        namespace: 1,
    };
    /// Kubernetes' namespace there.
    pub const CRI: Self = Self {
        driver: 1,
        namespace: 2,
    };
}

#[derive(Clone, PartialEq, Message)]
pub struct ListRequest {
    #[prost(message, optional, tag = "1")]
    pub containerd: Option<Containerd>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Listed {
    #[prost(string, tag = "1")]
    pub name: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct PullRequest {
    #[prost(message, optional, tag = "1")]
    pub containerd: Option<Containerd>,
    #[prost(string, tag = "3")]
    pub image_ref: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Pulled {
    /// Only in the last reply. The others tell of progress.
    #[prost(string, optional, tag = "1")]
    pub name: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct UpgradeRequest {
    #[prost(message, optional, tag = "1")]
    pub containerd: Option<Containerd>,
    #[prost(message, optional, tag = "2")]
    pub source: Option<Source>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Source {
    /// As [`Pulled`] gave it.
    #[prost(string, tag = "1")]
    pub image_name: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Upgraded {
    #[prost(message, optional, tag = "1")]
    pub progress: Option<Progress>,
}

/// A line of the installer's output, or how it ended. The stream ends well either way.
#[derive(Clone, PartialEq, Message)]
pub struct Progress {
    #[prost(string, optional, tag = "1")]
    pub message: Option<String>,
    #[prost(int32, optional, tag = "2")]
    pub exit_code: Option<i32>,
}
