//! Refuses the few system calls that reach past both the mirror and Landlock.
//!
//! The program is assembled here because seccompiler's compiler kills a process at its first
//! 32-bit call, and a guarded build must still be able to run 32-bit tools.

use anyhow::{Context, Result};
use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
use seccompiler::sock_filter;

/// Sockets that the filter has to close because nothing else on this kernel can.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClosedSockets {
    pub unix: bool,
    pub network: bool,
    /// Set where a network namespace closes all other families: vsock reaches the hypervisor from it.
    pub vsock: bool,
}

/// One system call table.
struct Table {
    audit_arch: u32,
    ioctl: &'static [u32],
    /// `add_key`, `request_key` and `keyctl`.
    keyring: [u32; 3],
    socket: u32,
    socketpair: u32,
    /// Calls that make sockets out of the filter's sight: `io_uring_setup` and `socketcall`.
    opaque: &'static [u32],
}

const fn native(audit_arch: u32, ioctl: &'static [u32]) -> Table {
    Table {
        audit_arch,
        ioctl,
        keyring: [
            libc::SYS_add_key as u32,
            libc::SYS_request_key as u32,
            libc::SYS_keyctl as u32,
        ],
        socket: libc::SYS_socket as u32,
        socketpair: libc::SYS_socketpair as u32,
        opaque: &[libc::SYS_io_uring_setup as u32],
    }
}

/// x32 shares the 64-bit table but for this bit and an `ioctl` of its own.
const X32_BIT: u32 = 0x4000_0000;

#[cfg(target_arch = "x86_64")]
const TABLES: &[Table] = &[
    native(0xc000_003e, &[libc::SYS_ioctl as u32, 514]),
    Table {
        audit_arch: 0x4000_0003,
        ioctl: &[54],
        keyring: [286, 287, 288],
        socket: 359,
        socketpair: 360,
        opaque: &[425, 102],
    },
];

#[cfg(target_arch = "aarch64")]
const TABLES: &[Table] = &[
    native(0xc000_00b7, &[libc::SYS_ioctl as u32]),
    Table {
        audit_arch: 0x4000_0028,
        ioctl: &[54],
        keyring: [309, 310, 311],
        socket: 281,
        socketpair: 288,
        opaque: &[425],
    },
];

#[cfg(target_arch = "riscv64")]
const TABLES: &[Table] = &[native(0xc000_00f3, &[libc::SYS_ioctl as u32])];

// Offsets into `struct seccomp_data`. An argument's low half comes first on these machines, and
// is all that the kernel reads of the arguments below.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const FIRST_ARGUMENT: u32 = 16;
const SECOND_ARGUMENT: u32 = 24;
const SOCKET_TYPE_MASK: u32 = 0xf;

type Program = Vec<sock_filter>;

/// Filters this process and all that it starts.
pub fn install(closed: ClosedSockets) -> Result<()> {
    let mut program = vec![load(ARCH)];
    for table in TABLES {
        program.extend(when(table.audit_arch, filter_table(table, closed)));
    }
    program.extend(refuse(libc::ENOSYS));
    seccompiler::apply_filter(&program)
        .context("cannot install the seccomp filter; use a kernel with CONFIG_SECCOMP_FILTER")
}

fn filter_table(table: &Table, closed: ClosedSockets) -> Program {
    let mut program = vec![load(NUMBER), mask(!X32_BIT)];
    for &ioctl in table.ioctl {
        program.extend(when(ioctl, filter_ioctl()));
    }
    // Keyrings belong to no namespace: the session could read and change the user's keys.
    for call in table.keyring {
        program.extend(when(call, refuse(libc::ENOSYS)));
    }
    program.extend(when(table.socket, filter_socket(closed)));
    if closed.unix {
        program.extend(when(table.socketpair, filter_socketpair()));
    }
    if closed != ClosedSockets::default() {
        for &call in table.opaque {
            program.extend(when(call, refuse(libc::ENOSYS)));
        }
    }
    program.extend(allow());
    program
}

/// These two put text into the terminal's input, where the user's shell would read it.
fn filter_ioctl() -> Program {
    [
        vec![load(SECOND_ARGUMENT)],
        when(libc::TIOCSTI as u32, refuse(libc::EPERM)),
        when(libc::TIOCLINUX as u32, refuse(libc::EPERM)),
        allow(),
    ]
    .concat()
}

fn filter_socket(closed: ClosedSockets) -> Program {
    let unless = |closed| match closed {
        true => refuse(libc::EACCES),
        false => allow(),
    };
    [
        vec![load(FIRST_ARGUMENT)],
        when(libc::AF_UNIX as u32, unless(closed.unix)),
        when(libc::AF_NETLINK as u32, allow()),
        when(
            libc::AF_VSOCK as u32,
            unless(closed.vsock || closed.network),
        ),
        unless(closed.network),
    ]
    .concat()
}

/// One end of a datagram pair can still send to any named socket.
fn filter_socketpair() -> Program {
    [
        vec![load(SECOND_ARGUMENT), mask(SOCKET_TYPE_MASK)],
        when(libc::SOCK_STREAM as u32, allow()),
        when(libc::SOCK_SEQPACKET as u32, allow()),
        refuse(libc::EACCES),
    ]
    .concat()
}

/// Runs `body`, which must return, if the loaded word is `value`.
fn when(value: u32, body: Program) -> Program {
    let mut test = statement(BPF_JMP | BPF_JEQ | BPF_K, value);
    test.jf = u8::try_from(body.len()).expect("every body here is a few dozen instructions");
    [vec![test], body].concat()
}

fn load(offset: u32) -> sock_filter {
    statement(BPF_LD | BPF_W | BPF_ABS, offset)
}

fn mask(bits: u32) -> sock_filter {
    statement(BPF_ALU | BPF_AND | BPF_K, bits)
}

fn allow() -> Program {
    vec![statement(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW)]
}

fn refuse(errno: i32) -> Program {
    let action = libc::SECCOMP_RET_ERRNO | errno as u32;
    vec![statement(BPF_RET | BPF_K, action)]
}

fn statement(code: u32, k: u32) -> sock_filter {
    let code = code as u16;
    sock_filter {
        code,
        jt: 0,
        jf: 0,
        k,
    }
}
