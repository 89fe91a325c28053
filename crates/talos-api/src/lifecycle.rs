//! `machine.ImageService` and `machine.LifecycleService`, from Talos 1.13. Their replies have no
//! envelope.

use prost::Message;

/// [`PullRequest`] to a stream of [`Pulled`].
pub const PULL: &str = "/machine.ImageService/Pull";
/// [`UpgradeRequest`] to a stream of [`Upgraded`]. It only installs, and stops if the caller hangs up.
pub const UPGRADE: &str = "/machine.LifecycleService/Upgrade";

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Containerd {
    #[prost(int32, tag = "1")]
    pub driver: i32,
    #[prost(int32, tag = "2")]
    pub namespace: i32,
}

impl Containerd {
    /// The CRI's instance, which keeps its images on disk, and Talos' own namespace in it.
    pub const FOR_INSTALLERS: Self = Self {
        driver: 1,
        namespace: 1,
    };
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
