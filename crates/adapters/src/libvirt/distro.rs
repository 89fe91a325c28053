//! The commands that install and start libvirt on this computer.

use std::fs;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distro {
    /// And Ubuntu.
    Debian,
    Fedora,
    Other,
}

/// What only some machines need.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extra {
    Ovmf,
    Swtpm,
}

impl Distro {
    pub const JOIN_GROUP: &str = "run `sudo usermod -aG libvirt $USER`, and log in again";
    pub const SSH: &str = "`ssh` must log in there without asking anything, as a user in the \
                           `libvirt` group, and libvirt must be running";

    pub fn of_this_computer() -> Self {
        let read = |path| fs::read_to_string(path);
        let release = read("/etc/os-release").or_else(|_| read("/usr/lib/os-release"));
        Self::parse(&release.unwrap_or_default())
    }

    fn parse(os_release: &str) -> Self {
        let ids = (os_release.lines())
            .filter_map(|line| line.strip_prefix("ID=").or(line.strip_prefix("ID_LIKE=")));
        let mut ids = ids.flat_map(|ids| ids.trim_matches(['"', '\'']).split(' '));
        let known = ids.find_map(|id| match id {
            "debian" | "ubuntu" => Some(Self::Debian),
            "fedora" => Some(Self::Fedora),
            _ => None,
        });
        known.unwrap_or(Self::Other)
    }

    pub fn install(self) -> &'static str {
        match self {
            Self::Debian => {
                "run `sudo apt install libvirt-daemon-system libvirt-clients qemu-system-x86 \
                 qemu-utils dnsmasq-base`"
            }
            Self::Fedora => {
                "run `sudo dnf install libvirt-daemon-kvm libvirt-client qemu-system-x86 qemu-img`"
            }
            Self::Other => "install libvirt's daemon and client, QEMU for x86-64 and dnsmasq",
        }
    }

    pub fn install_client(self) -> &'static str {
        match self {
            Self::Debian => "run `sudo apt install libvirt-clients`",
            Self::Fedora => "run `sudo dnf install libvirt-client`",
            Self::Other => "install libvirt's client",
        }
    }

    pub fn install_extras(self, extras: &[Extra]) -> String {
        let names = extras.iter().map(|extra| match (extra, self) {
            (Extra::Ovmf, Self::Debian) => "ovmf",
            (Extra::Ovmf, Self::Fedora) => "edk2-ovmf",
            (Extra::Ovmf, Self::Other) => "OVMF",
            (Extra::Swtpm, Self::Debian | Self::Fedora) => "swtpm swtpm-tools",
            (Extra::Swtpm, Self::Other) => "swtpm with its tools",
        });
        let names = Vec::from_iter(names);
        match self {
            Self::Debian => format!("run `sudo apt install {}`", names.join(" ")),
            Self::Fedora => format!("run `sudo dnf install {}`", names.join(" ")),
            Self::Other => format!("install {} there", names.join(" and ")),
        }
    }

    pub fn start(self) -> &'static str {
        match self {
            Self::Debian => "run `sudo systemctl enable --now libvirtd`",
            Self::Fedora => {
                "run `sudo systemctl enable --now virtqemud.socket virtnetworkd.socket \
                 virtstoraged.socket`"
            }
            Self::Other => "start libvirtd, or else virtqemud, virtnetworkd and virtstoraged",
        }
    }
}

/// Whether this computer has the program where libvirt's daemon would look for it.
pub fn is_installed(program: &str) -> bool {
    let folders = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
    which::which_global(program).is_ok() || which::which_in(program, Some(folders), "/").is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_derivative_counts_as_its_parent() {
        for (os_release, distro) in [
            ("VERSION_ID=\"12\"\nID=debian\n", Distro::Debian),
            ("ID=linuxmint\nID_LIKE=\"ubuntu debian\"\n", Distro::Debian),
            ("ID=fedora\n", Distro::Fedora),
            ("ID=\"rocky\"\nID_LIKE=\"rhel fedora\"\n", Distro::Fedora),
            ("ID=arch\n", Distro::Other),
        ] {
            assert_eq!(Distro::parse(os_release), distro, "{os_release}");
        }
    }
}
