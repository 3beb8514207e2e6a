//! The terminal UI: its screens, and the real program in a pseudo-terminal.

use precord_report::code::CodeFinder;
use precord_report::profile::{Input, Loader};
use precord_report::query::Query;
use precord_report::tui::{App, Screen};
use precord_report::view::explorer::Explorer;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::{Event, KeyCode, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};

use crate::answers::parse_csv;
use crate::crafted::{Crafted, MS, on_a_runtime, service};
use crate::terminal::Terminal;

struct Session {
    app: App,
    terminal: ratatui::Terminal<TestBackend>,
}

impl Session {
    fn new(recording: &Crafted, columns: u16, rows: u16) -> Self {
        let input = Input::Stream(Box::new(std::io::Cursor::new(recording.bytes())));
        let profile = Loader::default().read("precord.data", input).unwrap().finish().unwrap();
        let app =
            App::new(Explorer::of_profile(profile, Query::default()).unwrap(), CodeFinder::default(), false);
        Self { app, terminal: ratatui::Terminal::new(TestBackend::new(columns, rows)).unwrap() }
    }

    fn send(&mut self, events: impl IntoIterator<Item = Event>) -> String {
        self.terminal.draw(|frame| self.app.draw(frame)).unwrap();
        for event in events {
            self.app.handle(&event);
            self.terminal.draw(|frame| self.app.draw(frame)).unwrap();
        }
        self.terminal.backend().to_string()
    }

    /// Presses each key, and returns the screen. `\n` is Enter and `\x1b` is Esc.
    fn press(&mut self, keys: &str) -> String {
        let code = |key| match key {
            '\n' => KeyCode::Enter,
            '\x1b' => KeyCode::Esc,
            _ => KeyCode::Char(key),
        };
        self.send(keys.chars().map(|key| Event::Key(code(key).into())))
    }

    fn mouse(&mut self, kind: fn(MouseButton) -> MouseEventKind, column: u16, row: u16) -> String {
        self.send([Event::Mouse(MouseEvent {
            kind: kind(MouseButton::Left),
            column,
            row,
            modifiers: KeyModifiers::NONE,
        })])
    }
}

#[test]
fn m_switches_to_the_users_code_and_back() {
    let recording = Crafted::clock().thread(100, "app").run("serve::{{closure}}", 10);
    let mut session = Session::new(&recording, 80, 18);
    let screen = session.press("m");
    assert!(screen.contains("My code: nowhere/") && !screen.contains("closure"), "{screen}");
    assert!(session.press("m").contains("serve::{{closure}}"));
}

#[test]
fn library_frames_are_folded_until_they_are_opened_or_searched_for() {
    for opening in ["5f", "5j\n", "5/join\n", "3f", "3/join\n"] {
        let mut session = Session::new(&on_a_runtime(), 80, 18);
        let screen = session.press(&opening[..1]);
        assert!(screen.contains("[library frames]") && screen.contains("serve"), "{screen}");
        assert!(
            !screen.contains("std::join") && session.press(&opening[1..]).contains("std::join"),
            "{opening}"
        );
    }
}

#[test]
fn screens() {
    let screens = [
        ("functions", ""),
        ("sorted_by_total_and_searched", "o/W\n"),
        ("callers", "jj\n"),
        ("top_down", "3"),
        ("bottom_up", "4lj "),
        ("flame", "5"),
        ("flame_zoomed", "5jj\n"),
        ("threads", "6jj "),
        ("a_picked_thread_and_time_filter_the_table", "6j lllllllllllllll[lllll]1"),
        ("source_that_is_missing", "a"),
        ("help", "?"),
    ];
    for (name, keys) in screens {
        insta::assert_snapshot!(name, Session::new(&service(), 80, 18).press(keys));
    }
}

#[test]
fn the_mouse_does_what_the_keys_do() {
    let by_keys = |keys| Session::new(&service(), 80, 18).press(keys);
    let mut session = Session::new(&service(), 80, 18);
    assert_eq!(session.mouse(MouseEventKind::Down, 12, 2), by_keys("o"));
    session.mouse(MouseEventKind::Down, 40, 4);
    assert_eq!(session.mouse(MouseEventKind::Down, 40, 4), by_keys("oj\n"));
    assert_eq!(session.mouse(MouseEventKind::Down, 58, 1), by_keys("6"));
    session.mouse(MouseEventKind::Down, 38, 4);
    assert_eq!(session.mouse(MouseEventKind::Drag, 41, 4), by_keys("6ll[lll]"));
}

#[test]
fn wide_characters_and_endless_names_keep_the_layout() {
    let long = format!("ns::wrapper<{}>::終わり(int)", "std::pair<int, long>, ".repeat(95));
    let recording = Crafted::clock()
        .thread(1, "日本語\x1b[2J")
        .sample(0, &["main", &long, "計算する関数\n"], 300, MS)
        .sample(0, &["main", &long], 100, MS);
    insta::assert_snapshot!("wide_characters", Session::new(&recording, 60, 8).press(""));
    assert!(Session::new(&recording, 200, 50).press("6").contains("\\x1b[2J"));
    // Every pane is drawn at every size. Drawing outside the screen would panic.
    for (columns, rows) in [(1, 1), (7, 3), (20, 5), (45, 7), (200, 50)] {
        let mut session = Session::new(&recording, columns, rows);
        for keys in ["1G\n", "3Gh", "4llll", "5Gjk\nhl", "6j l[]x", "7aG", "/終\nn", "?jjk", "eiwp\x1b\x1b"]
        {
            session.press(keys);
        }
    }
}

#[test]
fn a_new_user_finds_the_hot_line_and_saves_what_they_see() {
    let sandbox = sandbox!();
    sandbox.copy("workloads/deep.c");
    sandbox.ok("cc -O2 -g -o deep deep.c && precord ./deep 1 150");
    let mut terminal = Terminal::run(&sandbox, "exec preport tui", 100, 24);
    terminal.wait_for("leaf");
    terminal.type_in("a");
    terminal.wait_for("x = x * 6364136223846793005UL + 1;");
    terminal.type_in("6j s");
    terminal.wait_for("Saved");
    terminal.type_in("q");
    assert_eq!(terminal.finish(), Some(0));
    let command = terminal.screen().lines().next().unwrap().to_owned();
    assert!(command.starts_with("preport precord.data --tid "), "{command}");
    sandbox.ok(&format!("mv flame-1.svg saved.svg && {command} && cmp saved.svg flame-1.svg"));
}

#[test]
fn the_terminal_is_restored_after_ctrl_c_a_signal_and_an_error() {
    let sandbox = service().in_sandbox();
    let mut terminal = Terminal::run(&sandbox, "exec preport tui", 80, 24);
    terminal.wait_for("hash");
    terminal.type_in("\x03");
    assert_eq!(terminal.finish(), Some(0));

    let mut terminal = Terminal::run(&sandbox, "echo $$ > pid; exec preport tui", 80, 24);
    terminal.wait_for("hash");
    sandbox.ok("kill $(cat pid)");
    assert_eq!(terminal.finish(), Some(0));

    let mut terminal = Terminal::run(&sandbox, "echo this is no recording at all | preport tui -", 80, 24);
    assert!(terminal.finish() == Some(1) && terminal.screen().contains("not a precord recording"));
    sandbox.fails("preport tui", 1, &["needs a terminal", "`preport`"]);
}

#[test]
fn the_terminal_is_restored_after_a_fatal_signal() {
    let sandbox = service().in_sandbox();
    for signal in ["BUS", "SEGV", "ABRT", "XCPU"] {
        let mut terminal =
            Terminal::run(&sandbox, "ulimit -c 0; echo $$ > pid; echo before; exec preport tui", 80, 24);
        terminal.wait_for("hash");
        sandbox.ok(&format!("kill -{signal} $(cat pid)"));
        assert_eq!(terminal.finish(), None, "{signal}");
    }
}

#[test]
fn the_terminal_is_restored_after_a_panic() {
    const NAME: &str = "tui::the_terminal_is_restored_after_a_panic";
    if std::env::var_os("PANIC_ON_SCREEN").is_some() {
        let _screen = std::mem::ManuallyDrop::new(Screen::take_over());
        panic!("on purpose");
    }
    let this_test = format!(
        "RUST_BACKTRACE=0 PANIC_ON_SCREEN=1 '{}' --nocapture --exact {NAME}",
        std::env::current_exe().unwrap().display()
    );
    let mut terminal = Terminal::run(&crate::sandbox::Sandbox::new(), &this_test, 120, 40);
    assert!(terminal.finish() == Some(101) && terminal.screen().contains("on purpose"));
    assert!(terminal.written.windows(8).any(|bytes| bytes == b"\x1b[?1049h"));
}

#[test]
fn it_ends_when_the_terminal_hangs_up() {
    let sandbox = service().in_sandbox();
    for command in ["exec preport tui", "trap '' HUP; exec preport tui"] {
        let mut terminal = Terminal::run(&sandbox, command, 80, 24);
        terminal.wait_for("hash");
        terminal.hang_up();
    }
}

#[test]
fn top_shows_names_while_the_program_runs_and_saves_only_when_asked() {
    let sandbox = sandbox!();
    sandbox.build("deep.c");
    let program = crate::targets::start_deep(&sandbox, "./deep 1 999999");
    for command in
        ["precord --top -p PID", "precord -q -o - -p PID | preport tui -", "precord --top -o kept -p PID"]
    {
        let mut terminal =
            Terminal::run(&sandbox, &command.replace("PID", &program.pid().to_string()), 80, 24);
        assert!(terminal.wait_for(" leaf").contains("LIVE"), "{command}");
        terminal.type_in("q");
        assert_eq!(terminal.finish(), Some(0));
        assert_eq!(sandbox.ok("ls"), if command.contains("kept") { "deep\nkept\n" } else { "deep\n" });
    }
    assert_eq!(&sandbox.csv("kept")[0]["sym"], "leaf");

    let mut terminal =
        Terminal::run(&sandbox, "precord --top sh -c './deep 1 100 > /dev/null; echo its own words'", 80, 24);
    terminal.wait_for(" leaf");
    terminal.type_in("q");
    assert!(terminal.finish() == Some(0) && terminal.screen().contains("its own words"));
}

#[test]
fn follow_prints_each_interval_of_a_growing_file() {
    let sandbox = service().in_sandbox();
    let rows = parse_csv(&sandbox.ok("preport --follow --format csv --top 1 -s sym"));
    assert_eq!(
        rows.iter().map(|row| [&row["time"], &row["sym"], &row["self_percent"]]).collect::<Vec<_>>(),
        [["0", "parse", "60.0000"], ["1", "hash", "60.0000"]]
    );

    let sandbox = sandbox!();
    sandbox.build("deep.c");
    let mut recorder =
        sandbox.start("precord -q sh -c 'until [ -e stop ]; do ./deep 1 100; done' > /dev/null");
    sandbox.wait_for_samples("precord.data", 1);
    let mut follower = sandbox.start("preport --follow --format csv -s sym --top 0 > rows 2> /dev/null");
    crate::sandbox::wait_until("an interval is named", || sandbox.read("rows").contains(",leaf,"));
    sandbox.write("stop", "");
    assert_eq!((recorder.wait(), follower.wait()), (Some(0), Some(0)));
    assert_eq!(
        parse_csv(&sandbox.read("rows")).iter().map(|row| row.number("samples")).sum::<f64>(),
        sandbox.samples()
    );
}
