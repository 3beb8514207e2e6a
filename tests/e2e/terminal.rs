//! A pseudo-terminal, and the screen that a person would see on it.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use crate::sandbox::{Background, Sandbox, wait_until};

pub struct Terminal {
    master: File,
    /// Keeps the terminal open, so that its modes can be looked at after the program has gone.
    slave: File,
    pub parser: vt100::Parser,
    /// All that the program has written, with its escape sequences.
    pub written: Vec<u8>,
    program: Background,
}

impl Terminal {
    pub fn run(sandbox: &Sandbox, script: &str, columns: u16, rows: u16) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(openpt(flags).unwrap());
        unlockpt(&master).unwrap();
        let slave = File::from(ioctl_tiocgptpeer(&master, flags).unwrap());
        tcsetwinsize(&master, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        rustix::io::ioctl_fionbio(&master, true).unwrap();
        let mut command = sandbox.command(script);
        command
            .stdin(slave.try_clone().unwrap())
            .stdout(slave.try_clone().unwrap())
            .stderr(slave.try_clone().unwrap());
        let take_terminal = || {
            Ok(rustix::process::setsid()
                .and_then(|_| rustix::process::ioctl_tiocsctty(rustix::stdio::stdin()))?)
        };
        // SAFETY: between fork and exec, the closure makes two system calls and touches no memory.
        #[allow(unsafe_code)]
        let program = Background(unsafe { command.pre_exec(take_terminal) }.spawn().unwrap());
        Self { master, slave, parser: vt100::Parser::new(rows, columns, 0), written: Vec::new(), program }
    }

    pub fn screen(&mut self) -> String {
        let mut new = Vec::new();
        let _would_block = self.master.read_to_end(&mut new);
        self.parser.process(&new);
        self.written.extend(new);
        let screen = self.parser.screen();
        screen.rows(0, screen.size().1).map(|row| row.trim_end().to_owned() + "\n").collect()
    }

    #[track_caller]
    pub fn wait_for(&mut self, text: &str) -> String {
        let mut has_exited = false;
        wait_until(&format!("the screen shows {text:?}"), || {
            let screen = self.screen();
            assert!(!has_exited || screen.contains(text), "it exited without showing {text:?}:\n{screen}");
            has_exited = self.program.0.try_wait().unwrap().is_some();
            screen.contains(text)
        });
        self.screen()
    }

    pub fn type_in(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    pub fn signal(&self, signal: rustix::process::Signal) {
        self.program.signal(signal);
    }

    /// Closes the terminal, and waits for the program to end.
    pub fn hang_up(mut self) {
        drop((self.master, self.slave));
        wait_until("it exits", || self.program.0.try_wait().unwrap().is_some());
    }

    /// Waits for the program to end, and checks that it has restored the terminal. Returns its exit status.
    pub fn finish(&mut self) -> Option<i32> {
        wait_until("it exits", || {
            // A program whose output nobody reads would block.
            self.screen();
            self.program.0.try_wait().unwrap().is_some()
        });
        self.screen();
        let screen = self.parser.screen();
        assert!(!screen.alternate_screen());
        assert!(!screen.hide_cursor());
        let modes = tcgetattr(&self.slave).unwrap().local_modes;
        assert!(modes.contains(LocalModes::ICANON | LocalModes::ECHO));
        assert_eq!(screen.mouse_protocol_mode(), vt100::MouseProtocolMode::None);
        self.program.wait()
    }
}
