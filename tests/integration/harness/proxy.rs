//! Stands between a job and a test's own server, and can hold back one request.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;

#[derive(Default)]
struct State {
    /// What the request to hold back has in it.
    marker: Option<&'static [u8]>,
    held: Option<Held>,
    refuses: bool,
    is_dropped: bool,
}

struct Held {
    request: Vec<u8>,
    server: TcpStream,
    /// Ends when the server closes the connection.
    replies: JoinHandle<()>,
}

pub struct Proxy {
    pub address: String,
    state: Arc<Mutex<State>>,
}

impl Proxy {
    pub fn to(server: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let (state, server) = (Arc::<Mutex<State>>::default(), server.to_owned());
        let shared = state.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let state = shared.lock();
                if state.is_dropped {
                    return;
                }
                if !state.refuses {
                    let (server, state) = (TcpStream::connect(&server).unwrap(), shared.clone());
                    std::thread::spawn(move || forward(client, server, &state));
                }
            }
        });
        Self { address, state }
    }

    /// At the next request that has `marker` in it, cuts the job off, and lets it connect no more.
    /// The server sees nothing of that.
    pub fn hold_back(&self, marker: &'static [u8]) {
        self.state.lock().marker = Some(marker);
    }

    pub fn is_holding(&self) -> bool {
        self.state.lock().held.is_some()
    }

    /// Cuts off every request, until [`Self::accept_again`].
    pub fn refuse(&self) {
        self.state.lock().refuses = true;
    }

    pub fn accept_again(&self) {
        self.state.lock().refuses = false;
    }

    /// Hands the request over, and returns once the server has dealt with it. The reply is lost.
    pub fn deliver(&self) {
        self.deliver_until(|| true);
    }

    /// For a server that drops the request of a client that has left. This one stays until the
    /// request `has_landed`.
    pub fn deliver_until(&self, has_landed: impl FnMut() -> bool) {
        let mut held = self.state.lock().held.take().unwrap();
        // A server may have given up on the connection by now.
        let _ = held.server.write_all(&held.request);
        super::poll_until("the request to land", has_landed);
        let _ = held.server.shutdown(Shutdown::Write);
        held.replies.join().unwrap();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state.lock().is_dropped = true;
        let _ = TcpStream::connect(&self.address);
    }
}

fn forward(mut client: TcpStream, mut server: TcpStream, state: &Mutex<State>) {
    for socket in [&client, &server] {
        let _ = socket.set_nodelay(true);
    }
    let (mut from, mut to) = (server.try_clone().unwrap(), client.try_clone().unwrap());
    let replies = std::thread::spawn(move || {
        let _ = std::io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Both);
        let _ = std::io::copy(&mut from, &mut std::io::sink());
    });
    let mut buffer = vec![0; 1 << 20];
    while let Ok(length @ 1..) = client.read(&mut buffer) {
        let (request, mut state) = (&buffer[..length], state.lock());
        if state.refuses {
            break;
        }
        let is_in_request = |marker: &mut &[u8]| memchr::memmem::find(request, marker).is_some();
        if state.marker.take_if(is_in_request).is_some() {
            let _ = client.shutdown(Shutdown::Both);
            state.refuses = true;
            state.held = Some(Held {
                request: request.to_vec(),
                server,
                replies,
            });
            return;
        }
        drop(state);
        if server.write_all(request).is_err() {
            break;
        }
    }
    let _ = server.shutdown(Shutdown::Both);
}
