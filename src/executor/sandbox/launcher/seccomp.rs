//! System call filters, for what neither Landlock nor namespaces stop.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;

use nix::libc::{self, c_long};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

use super::{During, Level, renames, supervisor, sys};

type Rules = BTreeMap<c_long, Vec<SeccompRule>>;

/// `setxattrat`, the first call that is newer than these lists. It and all later ones do not exist
/// for a command, and neither do x32's, which are numbered higher still.
const FIRST_UNKNOWN: u32 = 463;

/// Ways to change the sandbox itself, and large parts of the kernel that no build needs. They appear
/// not to exist, which programs are used to: on that answer libc falls back from `clone3`, whose
/// flags a filter cannot read, to `clone`.
const ABSENT: &[c_long] = &[
    libc::SYS_unshare,
    libc::SYS_setns,
    libc::SYS_clone3,
    libc::SYS_mount,
    libc::SYS_umount2,
    libc::SYS_pivot_root,
    libc::SYS_open_tree,
    libc::SYS_move_mount,
    libc::SYS_fsopen,
    libc::SYS_fsconfig,
    libc::SYS_fsmount,
    libc::SYS_fspick,
    libc::SYS_mount_setattr,
    libc::SYS_open_by_handle_at,
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
    libc::SYS_keyctl,
    libc::SYS_add_key,
    libc::SYS_request_key,
    libc::SYS_syslog,
    libc::SYS_kexec_load,
    libc::SYS_init_module,
    libc::SYS_finit_module,
    libc::SYS_delete_module,
    libc::SYS_reboot,
    libc::SYS_swapon,
    libc::SYS_swapoff,
    libc::SYS_acct,
    libc::SYS_quotactl,
];

/// Without namespaces these reach the host's objects, or change metadata in ways that the supervisor
/// does not offer.
const ABSENT_IN_A_COPY: &[c_long] = &[
    libc::SYS_semget,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_semctl,
    libc::SYS_msgget,
    libc::SYS_msgsnd,
    libc::SYS_msgrcv,
    libc::SYS_msgctl,
    libc::SYS_mq_open,
    libc::SYS_mq_unlink,
    libc::SYS_pidfd_send_signal,
    libc::SYS_ioprio_set,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utime,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utimes,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_futimesat,
];

const ATTRIBUTES: &[c_long] = &[
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    libc::SYS_removexattr,
    libc::SYS_lremovexattr,
    libc::SYS_fremovexattr,
];

/// `FS_IOC_SETFLAGS`, `FS_IOC_FSSETXATTR`, `FS_IOC_SETVERSION` and `FS_IOC_ENABLE_VERITY` change a
/// file through a read-only handle. `FIOSETOWN` and `SIOCSPGRP` aim a signal at another process.
const FOREIGN_IOCTLS: [u64; 6] = [0x4008_6602, 0x401c_5820, 0x4008_7602, 0x4080_6685, 0x8901, 0x8902];
const F_SETOWN_EX: u64 = 15;

/// The socket options that join a group, which the kernel announces on the interface that they name.
const JOINS: [(i32, i32); 8] = [
    (libc::IPPROTO_IP, libc::IP_ADD_MEMBERSHIP),
    (libc::IPPROTO_IP, libc::IP_ADD_SOURCE_MEMBERSHIP),
    (libc::IPPROTO_IP, libc::MCAST_JOIN_GROUP),
    (libc::IPPROTO_IP, libc::MCAST_JOIN_SOURCE_GROUP),
    (libc::IPPROTO_IPV6, libc::IPV6_ADD_MEMBERSHIP),
    (libc::IPPROTO_IPV6, libc::IPV6_JOIN_ANYCAST),
    (libc::IPPROTO_IPV6, libc::MCAST_JOIN_GROUP),
    (libc::IPPROTO_IPV6, libc::MCAST_JOIN_SOURCE_GROUP),
];

fn when(argument: u8, comparison: SeccompCmpOp, value: u64) -> Result<SeccompCondition, BackendError> {
    SeccompCondition::new(argument, SeccompCmpArgLen::Dword, comparison, value)
}

/// One rule for each value of an argument.
fn any_of(argument: u8, values: impl IntoIterator<Item = u64>) -> Result<Vec<SeccompRule>, BackendError> {
    values.into_iter().map(|value| SeccompRule::new(vec![when(argument, SeccompCmpOp::Eq, value)?])).collect()
}

fn none_of(argument: u8, values: &[i32]) -> Result<SeccompRule, BackendError> {
    SeccompRule::new(
        values.iter().map(|value| when(argument, SeccompCmpOp::Ne, *value as u64)).collect::<Result<_, _>>()?,
    )
}

fn always(calls: &[c_long]) -> Rules {
    calls.iter().map(|call| (*call, Vec::new())).collect()
}

fn absent(level: Level) -> Result<Rules, BackendError> {
    let mut rules = always(ABSENT);
    let new_user = libc::CLONE_NEWUSER as u64;
    rules.insert(libc::SYS_clone, vec![SeccompRule::new(vec![when(0, SeccompCmpOp::MaskedEq(new_user), new_user)?])?]);
    let mut ioctls = any_of(1, [libc::TIOCSTI, libc::TIOCLINUX])?;
    if level == Level::Overlay {
        // Other families, such as vsock, are not kept in by a network namespace.
        rules.insert(
            libc::SYS_socket,
            vec![none_of(0, &[libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK])?],
        );
    } else {
        rules.extend(always(ABSENT_IN_A_COPY));
        ioctls.extend(any_of(1, FOREIGN_IOCTLS)?);
        rules.insert(libc::SYS_fcntl, any_of(1, [libc::F_SETOWN as u64, F_SETOWN_EX])?);
        let joins = JOINS.map(|(layer, option)| {
            SeccompRule::new(vec![when(1, SeccompCmpOp::Eq, layer as u64)?, when(2, SeccompCmpOp::Eq, option as u64)?])
        });
        rules.insert(libc::SYS_setsockopt, joins.into_iter().collect::<Result<_, _>>()?);
        // Sending with this flag is a way to connect.
        let fast_open = libc::MSG_FASTOPEN as u64;
        for (call, flags) in [(libc::SYS_sendto, 3), (libc::SYS_sendmsg, 2), (libc::SYS_sendmmsg, 3)] {
            rules.insert(
                call,
                vec![SeccompRule::new(vec![when(flags, SeccompCmpOp::MaskedEq(fast_open), fast_open)?])?],
            );
        }
        // One end of a datagram pair can still send to any socket with a name. Raw means datagram.
        let kinds = [libc::SOCK_DGRAM, libc::SOCK_RAW]
            .map(|kind| SeccompRule::new(vec![when(1, SeccompCmpOp::MaskedEq(0xf), kind as u64)?]));
        rules.insert(
            libc::SYS_socketpair,
            kinds.into_iter().chain([none_of(0, &[libc::AF_UNIX])]).collect::<Result<_, _>>()?,
        );
    }
    rules.insert(libc::SYS_ioctl, ioctls);
    Ok(rules)
}

fn compile(rules: Rules, action: SeccompAction) -> Result<BpfProgram, BackendError> {
    SeccompFilter::new(rules, SeccompAction::Allow, action, std::env::consts::ARCH.try_into()?)?.try_into()
}

fn errno(number: i32) -> SeccompAction {
    SeccompAction::Errno(number.cast_unsigned())
}

/// Filters this thread and all that it starts.
pub fn install(level: Level) -> Result<(), String> {
    let instruction = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut program = vec![
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, 1, FIRST_UNKNOWN),
        instruction(libc::BPF_RET | libc::BPF_K, 0, errno(libc::ENOSYS).into()),
    ];
    program.extend(absent(level).and_then(|rules| compile(rules, errno(libc::ENOSYS))).during("seccomp")?);
    seccompiler::apply_filter(&program).during("seccomp")
}

/// The copy level's further filters. Gives the supervisor's queue.
pub fn supervise_copy(has_own_hosts: bool) -> Result<OwnedFd, String> {
    // Copying tools take this answer for a file system without attributes, and go on.
    seccompiler::apply_filter(&compile(always(ATTRIBUTES), errno(libc::EOPNOTSUPP)).during("seccomp")?)
        .during("seccomp")?;
    let mut rules = always(&supervisor::CALLS.concat());
    rules.extend(naming_a_socket().during("seccomp")?);
    rules.extend(naming_a_device().during("seccomp")?);
    rules.extend(asking_if_a_file_exists().during("seccomp")?);
    if has_own_hosts {
        for (call, rule) in reading_a_file().during("seccomp")? {
            rules.entry(call).or_default().push(rule);
        }
    }
    listen_for(rules)
}

/// The overlay level's further filter. Gives the supervisor's queue.
pub fn supervise_overlay() -> Result<OwnedFd, String> {
    // Some containers refuse this call. No command could connect then, so the level must not be chosen.
    sys::open_process(std::process::id()).and_then(|own| sys::copy_handle(&own, 0)).during("pidfd_getfd")?;
    let mut rules = always(renames::CALLS);
    rules.extend(naming_a_socket().during("seccomp")?);
    listen_for(rules)
}

/// Every call that can name another socket.
fn naming_a_socket() -> Result<Rules, BackendError> {
    let mut rules = always(&[libc::SYS_connect, libc::SYS_sendmsg, libc::SYS_sendmmsg]);
    let has_address = SeccompCondition::new(4, SeccompCmpArgLen::Qword, SeccompCmpOp::Ne, 0)?;
    rules.insert(libc::SYS_sendto, vec![SeccompRule::new(vec![has_address])?]);
    Ok(rules)
}

/// The calls as libc makes them for a terminal, shared memory or a semaphore. A filter cannot read a path, and
/// the supervisor takes time, so the usual ways to read a file, to write one and to clear a folder are left out.
fn naming_a_device() -> Result<Rules, BackendError> {
    let has = |argument, mask: i32, value: i32| when(argument, SeccompCmpOp::MaskedEq(mask as u64), value as u64);
    let by_path = || when(0, SeccompCmpOp::Eq, libc::AT_FDCWD.cast_unsigned().into());
    let reads_and_writes = |flags| has(flags, libc::O_ACCMODE, libc::O_RDWR);
    let reads_shared_memory = |flags| {
        let wanted = libc::O_NOFOLLOW | libc::O_CLOEXEC;
        has(flags, wanted | libc::O_ACCMODE | libc::O_DIRECTORY | libc::O_PATH | libc::O_NOCTTY, wanted)
    };
    let opens = [reads_and_writes(2)?, reads_shared_memory(2)?].map(|flags| SeccompRule::new(vec![by_path()?, flags]));
    let mut rules = Rules::from([(libc::SYS_openat, opens.into_iter().collect::<Result<_, _>>()?)]);
    #[cfg(target_arch = "x86_64")]
    {
        let opens = [reads_and_writes(1)?, reads_shared_memory(1)?].map(|flags| SeccompRule::new(vec![flags]));
        rules.insert(libc::SYS_open, opens.into_iter().collect::<Result<_, _>>()?);
        rules.insert(libc::SYS_unlink, Vec::new());
    }
    #[cfg(not(target_arch = "x86_64"))]
    rules.insert(libc::SYS_unlinkat, vec![SeccompRule::new(vec![by_path()?])?]);
    Ok(rules)
}

/// Each way in which a resolver may open `/etc/hosts`.
fn reading_a_file() -> Result<Vec<(c_long, SeccompRule)>, BackendError> {
    let mask = libc::O_ACCMODE | libc::O_DIRECTORY | libc::O_PATH;
    let reads = |flags| when(flags, SeccompCmpOp::MaskedEq(mask as u64), libc::O_RDONLY as u64);
    let by_path = when(0, SeccompCmpOp::Eq, libc::AT_FDCWD.cast_unsigned().into())?;
    Ok(vec![
        (libc::SYS_openat, SeccompRule::new(vec![by_path, reads(2)?])?),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_open, SeccompRule::new(vec![reads(1)?])?),
    ])
}

/// The loader and shells ask for a right, and are left out.
fn asking_if_a_file_exists() -> Result<Rules, BackendError> {
    let exists = |mode| SeccompRule::new(vec![when(mode, SeccompCmpOp::Eq, libc::F_OK as u64)?]);
    Ok(Rules::from([
        (libc::SYS_faccessat, vec![exists(2)?]),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_access, vec![exists(1)?]),
    ]))
}

fn listen_for(rules: Rules) -> Result<OwnedFd, String> {
    // The library has no action for a listener, so the filter is built with a stand-in.
    let stand_in = SeccompAction::Trace(0);
    let mut program = compile(rules, stand_in.clone()).during("seccomp")?;
    let is_stand_in = |step: &&mut sock_filter| {
        u32::from(step.code) == libc::BPF_RET | libc::BPF_K && step.k == u32::from(stand_in.clone())
    };
    program.iter_mut().filter(is_stand_in).for_each(|step| step.k = libc::SECCOMP_RET_USER_NOTIF);
    sys::install_listening_filter(&program).during("seccomp notifications")
}
