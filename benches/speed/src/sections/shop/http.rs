//! Just enough of HTTP/1.1 to call the shop over connections that are kept open.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::Mutex;
use std::time::Duration;

pub const TIMEOUT: Duration = Duration::from_secs(30);

type Connection = BufReader<TcpStream>;

/// One process of the shop.
pub struct Site {
    port: u16,
    idle: Mutex<Vec<Connection>>,
}

impl Site {
    pub fn new(port: u16) -> Self {
        Self {
            port,
            idle: Mutex::default(),
        }
    }

    /// A `GET`, or with some JSON a `POST`. Returns the status and the body.
    pub fn request(&self, path: &str, json: Option<&str>) -> io::Result<(u16, Vec<u8>)> {
        let (method, body) = json.map_or(("GET", ""), |json| ("POST", json));
        let (port, length) = (self.port, body.len());
        let request = format!(
            "{method} {path} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\n\
            Content-Type: application/json\r\nContent-Length: {length}\r\n\r\n{body}"
        );
        let mut connection = loop {
            let idle = self.idle.lock().unwrap().pop();
            let was_idle = idle.is_some();
            let mut connection = idle.map_or_else(|| self.connect(), Ok)?;
            match send(&mut connection, &request) {
                // The server has closed it for being idle.
                Err(error) if was_idle && error.kind() != ErrorKind::WouldBlock => {}
                sent => break sent.map(|()| connection)?,
            }
        };
        let (status, body, stays_open) = receive(&mut connection)?;
        if stays_open {
            self.idle.lock().unwrap().push(connection);
        }
        Ok((status, body))
    }

    fn connect(&self) -> io::Result<Connection> {
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port))?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        Ok(BufReader::new(socket))
    }
}

/// Returns once the response has begun.
fn send(connection: &mut Connection, request: &str) -> io::Result<()> {
    connection.get_mut().write_all(request.as_bytes())?;
    match connection.fill_buf()? {
        [] => Err(ErrorKind::UnexpectedEof.into()),
        _ => Ok(()),
    }
}

/// The status, the body, and whether the connection can be used again.
fn receive(connection: &mut Connection) -> io::Result<(u16, Vec<u8>, bool)> {
    let status_line = line(connection)?;
    let status = number(status_line.split(' ').nth(1).unwrap_or_default(), 10)?;
    let (mut length, mut chunked, mut closes) = (None, false, status_line.starts_with("http/1.0"));
    while let Some((name, value)) = line(connection)?.split_once(':') {
        match name {
            "content-length" => length = Some(number(value, 10)?),
            "transfer-encoding" => chunked = true,
            "connection" => closes = value.trim() == "close",
            _ => {}
        }
    }
    let mut body = Vec::new();
    if !chunked {
        let mut content = connection.take(length.unwrap_or(u64::MAX));
        content.read_to_end(&mut body)?;
    }
    while chunked {
        let size = number(&line(connection)?, 16)?;
        connection.take(size).read_to_end(&mut body)?;
        line(connection)?;
        chunked = size > 0;
    }
    Ok((status as u16, body, !closes))
}

/// In lower case, and without its end.
fn line(connection: &mut Connection) -> io::Result<String> {
    let mut line = String::new();
    connection.read_line(&mut line)?;
    Ok(line.trim_end().to_ascii_lowercase())
}

fn number(text: &str, radix: u32) -> io::Result<u64> {
    u64::from_str_radix(text.trim(), radix).map_err(io::Error::other)
}
