"""Serves the current folder over HTTPS on loopback, to requests that carry `X-Key: open`."""

import http.server
import ssl


class Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.headers["X-Key"] == "open":
            super().do_GET()
        else:
            self.send_error(403)

    def log_message(self, *_):
        pass


context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("certificate.pem", "key.pem")
server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
server.socket = context.wrap_socket(server.socket, server_side=True)
print("ready", server.server_port, sep="\n", flush=True)
server.serve_forever()
