//! One blocking connection that speaks RESP2.
//!
//! Commands leave while later ones are still being made, and replies are read without allocating.
//! A client library's pipeline does neither, and would halve the rate of a large transaction.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use crate::connectors::address::Address;
use crate::connectors::store::{CONNECT_TIMEOUT, Login, Patience};
use crate::connectors::tls::{self, TlsFiles};
use crate::{Error, Result};

const DEFAULT_PORT: u16 = 6379;
/// Commands are sent once there are this many bytes of them.
const PIECE_BYTES: usize = 32 << 10;
/// No reply to the commands used here comes near this.
const MAX_REPLY_BYTES: u64 = 64 << 10;

/// The starts of the errors that pass.
const PASSING: [&str; 9] = [
    "BUSY",
    "ERR max number of clients",
    "LOADING",
    "MASTERDOWN",
    "MISCONF",
    "NOREPLICAS",
    "OOM",
    "READONLY",
    "TRYAGAIN",
];

pub(crate) struct Server {
    host: String,
    port: u16,
    database: u32,
    user: Option<String>,
    password: Option<Vec<u8>>,
    tls: Option<TlsFiles>,
}

impl Server {
    /// No error quotes the URL.
    pub fn new(login: &Login) -> Result<Self, String> {
        let address = Address::parse(&login.url)?;
        let tls = match address.scheme {
            "rediss" => Some(login.tls.clone()),
            "redis" if login.tls == TlsFiles::default() => None,
            "redis" => return Err("certificates need a URL that starts with rediss://".to_owned()),
            _ => return Err("the URL must start with redis:// or rediss://".to_owned()),
        };
        if address.hosts.contains(',') || address.parameters().next().is_some() {
            return Err("a Redis URL has one host, and no parameters".to_owned());
        }
        let (host, port) = Address::host_and_port(address.hosts);
        let database = match address.path.trim_matches('/') {
            "" => 0,
            path => (path.parse()).map_err(|_| "the URL's path must be a database's number")?,
        };
        Ok(Self {
            host: if host.is_empty() { "localhost" } else { host }.to_owned(),
            port: (port.and_then(|port| port.parse().ok())).unwrap_or(DEFAULT_PORT),
            database,
            user: address.user(),
            password: login.password.clone().map(Vec::from).or(address.password()),
            tls,
        })
    }

    pub(super) fn place(&self) -> String {
        format!("Redis at {}:{}", self.host, self.port)
    }

    fn connect(&self) -> io::Result<TcpStream> {
        let mut connected = Err(ErrorKind::AddrNotAvailable.into());
        for address in (&*self.host, self.port).to_socket_addrs()? {
            connected = TcpStream::connect_timeout(&address, CONNECT_TIMEOUT);
            if connected.is_ok() {
                break;
            }
        }
        let socket = connected?;
        socket.set_nodelay(true)?;
        set_timeouts(&socket, CONNECT_TIMEOUT)?;
        Ok(socket)
    }
}

fn set_timeouts(socket: &TcpStream, timeout: Duration) -> io::Result<()> {
    socket.set_read_timeout(Some(timeout))?;
    socket.set_write_timeout(Some(timeout))
}

/// A reply, or the start of an array of them.
pub(super) enum Reply<'a> {
    /// A string or a number.
    Text(&'a [u8]),
    Refusal(&'a [u8]),
    Nil,
    Array(usize),
}

/// What the server's error means for the job.
pub(super) fn explain(refusal: &[u8]) -> Error {
    let cause = String::from_utf8_lossy(refusal);
    let cause = cause.trim_start_matches("EXECABORT Transaction discarded because of: ");
    if PASSING.iter().any(|start| cause.starts_with(start)) {
        return Error::outage(cause);
    }
    Error::failed(cause)
}

trait Stream: Read + Write + Send {}

impl<S: Read + Write + Send> Stream for S {}

pub(super) struct Connection {
    stream: BufReader<Box<dyn Stream>>,
    unsent: Vec<u8>,
    reply: Vec<u8>,
    /// `None` while logging in.
    patience: Option<Arc<Patience>>,
}

impl Connection {
    /// Logs in, and checks that the server is one on which a transaction can span keys.
    pub fn open(server: &Server, patience: &Arc<Patience>) -> Result<Self> {
        let connector = server.tls.as_ref().map(TlsFiles::connector).transpose()?;
        let socket = server.connect().map_err(Error::outage)?;
        let controls = socket.try_clone().map_err(Error::outage)?;
        let stream: Box<dyn Stream> = match connector {
            Some(connector) => Box::new(connector.connect(&server.host, socket).map_err(broken)?),
            None => Box::new(socket),
        };
        let mut connection = Self {
            stream: BufReader::with_capacity(PIECE_BYTES, stream),
            unsent: Vec::new(),
            reply: Vec::new(),
            patience: None,
        };
        connection.log_in(server)?;
        connection.check_mode()?;
        if server.database != 0 {
            connection.call(&[b"SELECT", server.database.to_string().as_bytes()])?;
        }
        set_timeouts(&controls, patience.get()).map_err(Error::outage)?;
        connection.patience = Some(patience.clone());
        Ok(connection)
    }

    fn log_in(&mut self, server: &Server) -> Result<()> {
        if server.user.is_none() && server.password.is_none() {
            return Ok(());
        }
        let user = server.user.as_deref().unwrap_or("default");
        let password = server.password.as_deref().unwrap_or_default();
        self.send(&[b"AUTH", user.as_bytes(), password])?;
        match self.next()? {
            // Other errors may quote the command.
            Reply::Refusal(cause) => Err(match explain(cause) {
                outage @ Error::Outage(_) => outage,
                error if cause.starts_with(b"WRONGPASS") || cause.starts_with(b"DENIED") => error,
                _ => Error::failed("it refuses to check a user and a password"),
            }),
            _ => Ok(()),
        }
    }

    /// Every user may send HELLO, unlike INFO.
    fn check_mode(&mut self) -> Result<()> {
        self.send(&[b"HELLO", b"2"])?;
        let (mut left, mut is_mode, mut mode) = (1, false, String::new());
        while left > 0 {
            left -= 1;
            match self.next()? {
                Reply::Array(length) => left += length,
                Reply::Text(text) if is_mode => {
                    (mode, is_mode) = (String::from_utf8_lossy(text).into_owned(), false);
                }
                Reply::Text(text) => is_mode = text == b"mode",
                Reply::Refusal(cause) if cause.starts_with(b"NOAUTH") => {
                    return Err(Error::failed("it needs a password (NOAUTH)"));
                }
                Reply::Refusal(cause) => return Err(explain(cause)),
                Reply::Nil => {}
            }
        }
        match &*mode {
            "cluster" => Err(Error::failed(
                "it is a cluster, where no transaction can span a step's keys and its id, so rows \
                 could be repeated or half written. Use a server without cluster mode",
            )),
            "sentinel" => Err(Error::failed("it is a sentinel. Name the primary instead")),
            _ => Ok(()),
        }
    }

    /// Starts a command that has this many words.
    #[inline]
    pub fn begin(&mut self, words: usize) -> Result<()> {
        if self.unsent.len() >= PIECE_BYTES {
            self.flush()?;
        }
        self.header(b'*', words);
        Ok(())
    }

    #[inline]
    pub fn word(&mut self, word: &[u8]) {
        self.header(b'$', word.len());
        self.unsent.extend_from_slice(word);
        self.unsent.extend_from_slice(b"\r\n");
    }

    #[inline]
    fn header(&mut self, kind: u8, count: usize) {
        let digit = |number: usize| b'0' + (number % 10) as u8;
        match count {
            0..10 => self.unsent.extend([kind, digit(count), b'\r', b'\n']),
            10..100 => (self.unsent).extend([kind, digit(count / 10), digit(count), b'\r', b'\n']),
            _ => drop(write!(self.unsent, "{}{count}\r\n", char::from(kind))),
        }
    }

    #[inline]
    pub fn send(&mut self, words: &[&[u8]]) -> Result<()> {
        self.begin(words.len())?;
        words.iter().for_each(|word| self.word(word));
        Ok(())
    }

    /// Sends a command, and gives its answer.
    pub fn call(&mut self, words: &[&[u8]]) -> Result<Option<u64>> {
        self.send(words)?;
        self.answer()
    }

    /// Reads a reply that must be no error, and gives it if it is a number.
    pub fn answer(&mut self) -> Result<Option<u64>> {
        match self.next()? {
            Reply::Refusal(cause) => Err(explain(cause)),
            Reply::Text(text) => Ok(number(text)),
            Reply::Nil | Reply::Array(_) => Ok(None),
        }
    }

    fn flush(&mut self) -> Result<()> {
        let sent = self.stream.get_mut().write_all(&self.unsent);
        self.unsent.clear();
        sent.map_err(|error| self.lost(error))
    }

    /// Sends what is unsent, and reads the next reply.
    pub fn next(&mut self) -> Result<Reply<'_>> {
        if !self.unsent.is_empty() {
            self.flush()?;
        }
        let foreign = || Error::failed("its answer is not in Redis's protocol");
        self.reply.clear();
        let read = (self.stream.by_ref().take(MAX_REPLY_BYTES)).read_until(b'\n', &mut self.reply);
        read.map_err(|error| self.lost(error))?;
        if !self.reply.ends_with(b"\n") && (self.reply.len() as u64) < MAX_REPLY_BYTES {
            return Err(Error::outage("the connection was closed"));
        }
        let [kind, .., b'\r', b'\n'] = self.reply[..] else {
            return Err(foreign());
        };
        let line = 1..self.reply.len() - 2;
        match kind {
            b'+' | b':' => Ok(Reply::Text(&self.reply[line])),
            b'-' => Ok(Reply::Refusal(&self.reply[line])),
            b'$' | b'*' if self.reply[line.clone()] == *b"-1" => Ok(Reply::Nil),
            b'*' => Ok(Reply::Array(
                number(&self.reply[line]).ok_or_else(foreign)? as usize
            )),
            b'$' => {
                let length = number(&self.reply[line]).filter(|length| *length < MAX_REPLY_BYTES);
                let length = length.ok_or_else(foreign)? as usize;
                self.reply.resize(length + 2, 0);
                let read = self.stream.read_exact(&mut self.reply);
                read.map_err(|error| self.lost(error))?;
                Ok(Reply::Text(&self.reply[..length]))
            }
            _ => Err(foreign()),
        }
    }

    fn lost(&self, error: io::Error) -> Error {
        match (error.kind(), &self.patience) {
            (ErrorKind::WouldBlock, Some(patience)) => patience.run_out(),
            (ErrorKind::WouldBlock, None) => Error::outage("no answer to the login"),
            _ => broken(error),
        }
    }
}

fn number(text: &[u8]) -> Option<u64> {
    str::from_utf8(text).ok()?.parse().ok()
}

fn broken(cause: impl std::fmt::Display) -> Error {
    let cause = cause.to_string();
    if tls::is_refusal(&cause) {
        return Error::Failed(format!(
            "{cause}. `tls.ca` names the authority to trust, and `tls.certificate` and `tls.key` a \
             client certificate"
        ));
    }
    Error::Outage(cause)
}
