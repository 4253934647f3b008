"""The columns of KDD'99 and NSL-KDD files, which have no header."""

KDD_FEATURES = """
    duration protocol_type service flag src_bytes dst_bytes land wrong_fragment urgent hot
    num_failed_logins logged_in num_compromised root_shell su_attempted num_root
    num_file_creations num_shells num_access_files num_outbound_cmds is_host_login is_guest_login
    count srv_count serror_rate srv_serror_rate rerror_rate srv_rerror_rate same_srv_rate
    diff_srv_rate srv_diff_host_rate dst_host_count dst_host_srv_count dst_host_same_srv_rate
    dst_host_diff_srv_rate dst_host_same_src_port_rate dst_host_srv_diff_host_rate
    dst_host_serror_rate dst_host_srv_serror_rate dst_host_rerror_rate dst_host_srv_rerror_rate
""".split()  # noqa: SIM905
KDD_PROTOCOLS = ("icmp", "tcp", "udp")


def detect_kdd_header(rows: list[list[str]]) -> list[str] | None:
    """Return the column names if `rows` are KDD rows, and otherwise None."""
    columns = [*KDD_FEATURES, "label", "difficulty"]
    for row in rows:
        width = len(row) - (row[-1:] == [""])  # a separator may end the line
        if len(KDD_FEATURES) <= width <= len(columns) and row[1].lower() in KDD_PROTOCOLS:
            return columns[:width]
    return None
