//! `managementCluster.flux`: the arguments of `flux bootstrap gitlab`.

use super::NoEffect;
use crate::form::{Block, Key, Place, Word, any_text, block};
use crate::keys::git_host::{FORGE_URL, ForgeKeys};
use crate::keys::gitops::{BRANCH, GitOpsKeys, PATH, URL};
use crate::problem::Report;
use crate::{Credential, ForgeKind, IMAGE_AUTOMATION, IMAGE_REFLECTOR};

block! {
    pub(super) struct OldFlux {
        /// A user, or a group with its subgroups.
        git_owner: String = Word { example: "ops", punctuation: "-_./", longest: 255 },
        /// The project.
        git_repository: String = Word { example: "fleet", punctuation: "-_./", longest: 255 },
        /// The branch.
        git_branch: String = BRANCH,
        /// The cluster's folder.
        git_path: String = PATH,
        /// The GitLab server.
        git_hostname: String = any_text("gitlab.example.net"),
        /// Unused.
        _git_PAT: () = NoEffect("remove it, and set GITLAB_TOKEN, as for the Go Butler"),
    }
}

impl OldFlux {
    /// A block that names no repository is one that was never filled in.
    pub(super) fn translate(self, place: &Place, report: &mut Report) -> Option<GitOpsKeys> {
        if self.git_owner.is_unset() && self.git_repository.is_unset() {
            let others = [&self.git_branch, &self.git_path, &self.git_hostname];
            if others.iter().any(|key| !key.is_unset()) {
                let fix = "add `gitOwner` and `gitRepository` to install Flux";
                report.warn(place.problem("has no effect", fix));
            }
            return None;
        }
        if self.git_path.is_unset() {
            let what = "is `clusters/<name>` when unset, no longer the repository's root";
            report.warn(
                self.git_path
                    .problem(what, "set it to the cluster's folder"),
            );
        }
        let owner = self
            .git_owner
            .required("set it to the GitLab user or group", report);
        let project = self
            .git_repository
            .required("set it to the GitLab project", report);
        let host = self.git_hostname.or("gitlab.com");
        let server = host.trim_start_matches("https://").trim_end_matches('/');
        let url = format!(
            "https://{server}/{}/{}.git",
            owner.get()?.trim_end_matches('/'),
            project.get()?.trim_end_matches(".git"),
        );
        let Some(url) = (URL.parse)(&url)
            .ok()
            .filter(|_| !host.starts_with("http://"))
        else {
            let fix = "write it like `gitlab.example.net`; butler speaks HTTPS to it";
            report.error(self.git_hostname.problem("is not a host name", fix));
            return None;
        };
        let mut forge = ForgeKeys::absent(place, false);
        forge.kind = Key::implied(ForgeKind::GitLab, place);
        // Below a path, only the host name tells the server's part of the address from the groups.
        let below_path = (FORGE_URL.parse)(&format!("https://{server}")).ok();
        if let Some(server) = below_path.filter(|url| url.path() != "/") {
            forge.url = Key::implied(server, place);
        }
        let components = [IMAGE_REFLECTOR, IMAGE_AUTOMATION].map(|it| Key::implied(it, place));
        let env = "GITLAB_TOKEN".into();
        Some(GitOpsKeys {
            url: Key::implied(url, place),
            branch: self.git_branch,
            path: self.git_path,
            token: Key::implied(Credential::Env { env }, place),
            forge: Key::implied(forge, place),
            extra_components: Key::implied(components.into(), place),
            ..GitOpsKeys::absent(place, false)
        })
    }
}
