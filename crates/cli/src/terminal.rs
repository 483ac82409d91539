//! Printing text that came from an agent, which must stay text on a terminal.

use std::{
    borrow::Cow,
    io::{self, IsTerminal, Write},
    time::Duration,
};

use console::Style;
use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;

/// Spells out control characters as JSON does, so that they cannot move the cursor, retitle the window or reorder a line.
fn harmless(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| {
        c.is_control() && !matches!(c, '\n' | '\t') || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let spelled = |c: char| if is_unsafe(c) { format!("\\u{:04x}", c as u32) } else { c.into() };
    text.replace("\r\n", "\n").chars().map(spelled).collect::<String>().into()
}

/// The same on one line, so that it cannot pass for another field or row.
pub fn one_line(text: &str) -> String {
    harmless(text).replace(['\n', '\t'], " ")
}

/// Prints a line that is not a result.
pub fn note(text: &str) {
    styled(text, Style::new());
}

/// Prints one that matters less than the result.
pub fn aside(text: &str) {
    styled(text, Style::new().dim());
}

/// Prints one that says what went wrong.
pub fn warn(text: &str) {
    styled(text, Style::new().red());
}

fn styled(text: &str, style: Style) {
    let print = || _ = writeln!(io::stderr(), "{}", style.for_stderr().apply_to(harmless(text)));
    match SPINNER.lock().clone() {
        Some(spinner) => spinner.suspend(print),
        None => print(),
    }
}

static SPINNER: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// Shows on a terminal how a task stands and how long it has taken, until it is dropped or the result begins.
pub struct Spinner(bool);

impl Spinner {
    pub fn start(text: &str) -> Self {
        let is_shown = io::stderr().is_terminal() && !crate::log::is_wire_shown();
        if is_shown && let Ok(style) = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}") {
            let spinner = ProgressBar::new_spinner().with_style(style).with_message(text.to_owned());
            spinner.enable_steady_tick(Duration::from_millis(100));
            *SPINNER.lock() = Some(spinner);
        }
        Self(is_shown)
    }

    pub fn is_shown(&self) -> bool {
        self.0
    }

    pub fn say(text: &str) {
        SPINNER.lock().as_ref().inspect(|spinner| spinner.set_message(one_line(text)));
    }

    fn stop() {
        SPINNER.lock().take().inspect(ProgressBar::finish_and_clear);
    }
}

impl Drop for Spinner {
    fn drop(&mut self) {
        Self::stop();
    }
}

pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Standard output. A pipe or a file gets the text as it is.
pub struct Output {
    pub is_terminal: bool,
    mid_line: bool,
}

impl Output {
    pub fn new() -> Self {
        Self { is_terminal: io::stdout().is_terminal(), mid_line: false }
    }

    pub fn write(&mut self, text: &str) -> io::Result<()> {
        self.mid_line = text.chars().next_back().map_or(self.mid_line, |last| last != '\n');
        // The rest of a CRLF may be in the next chunk.
        self.bytes(
            if self.is_terminal { harmless(text.strip_suffix('\r').unwrap_or(text)) } else { text.into() }.as_bytes(),
        )
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        Spinner::stop();
        let mut stdout = io::stdout().lock();
        stdout.write_all(bytes)?;
        stdout.flush()
    }

    pub fn end_line(&mut self) -> io::Result<()> {
        if self.mid_line { self.write("\n") } else { Ok(()) }
    }

    pub fn line(&mut self, text: &str) -> io::Result<()> {
        self.end_line()?;
        self.write(text)?;
        self.end_line()
    }

    /// Prints `Label: value`, unless the value is empty.
    pub fn field(&mut self, label: &str, value: &str) -> io::Result<()> {
        self.field_in(Style::new().bold(), label, value)
    }

    pub fn field_in(&mut self, style: Style, label: &str, value: &str) -> io::Result<()> {
        if value.is_empty() {
            return Ok(());
        }
        self.end_line()?;
        self.bytes(format!("{}: {}\n", style.apply_to(one_line(label)), one_line(value)).as_bytes())
    }

    pub fn table<const N: usize>(&mut self, heads: [&'static str; N], rows: Vec<[String; N]>) -> io::Result<()> {
        Self::new().into_table(heads).rows(rows)
    }

    pub fn into_table<const N: usize>(self, heads: [&'static str; N]) -> Table<N> {
        Table { output: self, heads: Some(heads), widths: heads.map(str::len) }
    }
}

/// Columns that are as wide as the rows so far need.
pub struct Table<const N: usize> {
    output: Output,
    /// Until they have been printed.
    heads: Option<[&'static str; N]>,
    widths: [usize; N],
}

impl<const N: usize> Table<N> {
    pub fn rows(&mut self, rows: Vec<[String; N]>) -> io::Result<()> {
        let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| one_line(&cell))).collect();
        for (width, cell) in rows.iter().flat_map(|row| row.iter().enumerate()) {
            self.widths[width] = self.widths[width].max(cell.chars().count().min(80));
        }
        let line = |row: &[String; N]| {
            row.iter()
                .zip(self.widths)
                .map(|(cell, width)| format!("{cell:width$}  "))
                .collect::<String>()
                .trim_end()
                .to_owned()
        };
        let heads =
            self.heads.take().map(|heads| Style::new().bold().apply_to(line(&heads.map(str::to_owned))).to_string());
        let text: String = heads.into_iter().chain(rows.iter().map(line)).map(|line| line + "\n").collect();
        self.output.bytes(text.as_bytes())
    }
}

/// A command line that runs this program with these arguments, quoted for a shell.
pub fn own_command(arguments: &[&str]) -> String {
    let own = std::env::args_os().next().unwrap_or_default();
    let own = own.to_string_lossy();
    let words = [&*own].into_iter().chain(arguments.iter().copied());
    shlex::Quoter::new().allow_nul(true).join(words).unwrap_or_default()
}
