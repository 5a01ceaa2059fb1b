//! Several hosts on one machine: network namespaces on a bridge, each with a name and a folder of
//! its own. The machine's own network is not touched. It takes root and iproute2.

use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

const SUBNET: &str = "10.77.0";

/// Dropping them removes them.
#[derive(Debug)]
pub struct Hosts {
    /// The start of the namespaces' names. Number 0 has the bridge, and runs `mpirun`.
    name: String,
    count: u32,
    home: PathBuf,
}

impl Hosts {
    /// Makes `count` hosts that each send at most `rate`, such as `400mbit`.
    ///
    /// # Panics
    /// If they cannot be made.
    pub fn new(count: u32, rate: &str) -> Self {
        let name = format!("gabion-{}-", std::process::id());
        let this = Self { home: std::env::temp_dir().join(format!("{name}hosts")), name, count };
        let Self { name, home, .. } = &this;
        let script = format!(
            "ip netns add {name}0
             ip -n {name}0 link add name switch up type bridge
             ip -n {name}0 address add {SUBNET}.100/24 dev switch
             ip -n {name}0 link set lo up
             for host in $(seq {count}); do
                 ip netns add {name}$host
                 ip -n {name}0 link add name port$host master switch up type veth \
                     peer name eth0 netns {name}$host
                 ip -n {name}$host address add {SUBNET}.$host/24 dev eth0
                 ip -n {name}$host link set eth0 up
                 ip -n {name}$host link set lo up
                 tc -n {name}$host qdisc add dev eth0 root tbf rate {rate} burst 256k latency 100ms
             done"
        );
        assert!(
            Command::new("sh").args(["-ec", &script]).status().is_ok_and(|status| status.success())
        );
        // Open MPI calls this as it would call ssh.
        let agent = format!(
            "#!/bin/sh\nhost=${{1##*.}}; shift\n\
             exec ip netns exec {name}$host unshare --uts --mount sh -ec \
             \"hostname host$host; mount -t tmpfs none \\\"\\$0\\\"; $*\" \"${{0%/*}}/local\"\n"
        );
        std::fs::create_dir_all(this.local_folder()).expect("there is a temporary folder");
        std::fs::write(home.join("agent"), agent).expect("it has room");
        std::fs::set_permissions(home.join("agent"), PermissionsExt::from_mode(0o755))
            .expect("it is ours");
        this
    }

    /// Returns a folder that is another one on each host, and is empty at the start of each job.
    pub fn local_folder(&self) -> PathBuf {
        self.home.join("local")
    }

    /// Starts `program` under the system's MPI, with this many ranks on each host, and TCP between
    /// them.
    pub fn mpirun(&self, ranks_per_host: u32, program: impl AsRef<OsStr>) -> Command {
        self.launch(ranks_per_host, self.count * ranks_per_host, program)
    }

    /// Starts `gabion` with these `arguments` on each host but the last, and `gabion serve` there.
    /// The service's root is its [local folder](Self::local_folder), over which `store` is mounted.
    pub fn with_service<'a>(
        &self,
        gabion: impl AsRef<OsStr>,
        arguments: impl IntoIterator<Item = &'a str>,
        store: &Path,
    ) -> Command {
        let mut command = self.launch(1, self.count - 1, &gabion);
        let script = r#"mount --bind "$1" "$2" && exec "$0" serve --root "$2""#;
        command.args(arguments).args([":", "-n", "1", "sh", "-c", script]);
        command.arg(gabion).arg(store).arg(self.local_folder());
        command
    }

    /// Returns the bytes that the last host has sent and received so far.
    ///
    /// # Panics
    /// If its counters cannot be read.
    pub fn last_hosts_traffic_bytes(&self) -> u64 {
        let mut command = Command::new("ip");
        command.args(["netns", "exec", &format!("{}{}", self.name, self.count), "cat"]);
        command.args(["rx", "tx"].map(|way| format!("/sys/class/net/eth0/statistics/{way}_bytes")));
        let counts = String::from_utf8(command.output().expect("ip starts").stdout);
        let counts = counts.expect("they are text");
        assert_eq!(counts.lines().count(), 2);
        counts.lines().map(|count| count.parse::<u64>().expect("it is a number")).sum()
    }

    fn launch(&self, ranks_per_host: u32, rank_count: u32, program: impl AsRef<OsStr>) -> Command {
        let hosts = Vec::from_iter(
            (1..=self.count).map(|host| format!("{SUBNET}.{host}:{ranks_per_host}")),
        );
        let mut command = Command::new("ip");
        command.args([
            "netns",
            "exec",
            &format!("{}0", self.name),
            "mpirun",
            "--host",
            &hosts.join(","),
        ]);
        command.args(["--mca", "plm_rsh_agent"]).arg(self.home.join("agent"));
        let subnet = format!("{SUBNET}.0/24");
        for (key, value) in [
            ("plm_rsh_no_tree_spawn", "1"),
            ("pml", "ob1"),
            ("btl", "self,tcp"),
            ("btl_tcp_if_include", &subnet),
            ("oob_tcp_if_include", &subnet),
        ] {
            command.args(["--mca", key, value]);
        }
        command.args(crate::Mpi::System.launch(rank_count, program).get_args());
        command
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        // Some may never have been made.
        for host in 0..=self.count {
            let _ = Command::new("ip")
                .args(["netns", "delete", &format!("{}{host}", self.name)])
                .output();
        }
        let _ = std::fs::remove_dir_all(&self.home);
    }
}
