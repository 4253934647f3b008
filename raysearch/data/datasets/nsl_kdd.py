"""NSL-KDD, with the attack families of Yang et al. 2019, Table 2."""

from dataclasses import replace

from raysearch.data.datasets.download import Mirror, get_dataset_directory
from raysearch.data.formats import open_file
from raysearch.data.formats.kdd import KDD_FEATURES, KDD_PROTOCOLS
from raysearch.data.schema import Feature
from raysearch.data.sources import Source
from raysearch.options import DataOptions

MIRROR = Mirror(
    "https://raw.githubusercontent.com/defcom17/NSL_KDD/27bbbdf5c5cccf9970b8b6037a0f19dc09c5a0a9/",
    {
        "KDDTrain+.txt": "1b86d2f957b33082081bba410fe129b475efebcc13c9014c3f447c8271aadf95",
        "KDDTrain+_20Percent.txt": (
            "7ea86479faab5ca2190b7f18b4982fb058ce5bf2b46e0e1017d0d9ef90f9c16e"
        ),
        "KDDTest+.txt": "fa46b0935342616aa83b7c2578db355b6a7aaabbc492248172c7a1e8b7ab8f84",
        "KDDTest-21.txt": "746993ac9e25868827cacf09eab450050a2a1056e1ce48a1ad39f5dc801d531d",
    },
)

_FAMILIES = {
    "Probe": "ipsweep mscan nmap portsweep saint satan",
    "DoS": "apache2 back land mailbomb neptune pod processtable smurf teardrop udpstorm",
    "U2R": "buffer_overflow httptunnel loadmodule perl ps rootkit sqlattack xterm",
    "R2L": """ftp_write guess_passwd imap multihop named phf sendmail snmpgetattack snmpguess spy
        warezclient warezmaster worm xlock xsnoop""",
}
_CATEGORIES = {
    "protocol_type": " ".join(KDD_PROTOCOLS),
    "service": """aol auth bgp courier csnet_ns ctf daytime discard domain domain_u echo eco_i
        ecr_i efs exec finger ftp ftp_data gopher harvest hostnames http http_2784 http_443
        http_8001 imap4 irc iso_tsap klogin kshell ldap link login mtp name netbios_dgm netbios_ns
        netbios_ssn netstat nnsp nntp ntp_u other pm_dump pop_2 pop_3 printer private red_i
        remote_job rje shell smtp sql_net ssh sunrpc supdup systat telnet tftp_u tim_i time urh_i
        urp_i uucp uucp_path vmnet whois x11 z39_50""",
    "flag": "oth rej rsto rstos0 rstr s0 s1 s2 s3 sf sh",
}
_SONG_COLUMNS = {KDD_FEATURES[i] for i in (0, 1, 2, 3, 4, 5, 22, 24, 25, 28, 31, 32, 35, 37, 38)}
_SONG_CLIPPED = ("duration", "src_bytes", "dst_bytes")


def open_complete(options: DataOptions) -> Source:
    return _open_files("nsl-kdd", "KDDTrain+", ["KDDTest+"], options)


def open_twenty_percent(options: DataOptions) -> Source:
    return _open_files("nsl-kdd-20", "KDDTrain+_20Percent", ["KDDTest+", "KDDTest-21"], options)


def open_song(options: DataOptions) -> Source:
    source = open_complete(options)
    clipped = [Feature(name=name, kind="number", clipped=True) for name in _SONG_CLIPPED]
    unused = [name for name in KDD_FEATURES if name not in _SONG_COLUMNS]
    return replace(
        source,
        name="nsl-kdd-song",
        features=[*source.features, *clipped],
        excluded=dict.fromkeys(unused, "not used by Song et al."),
    )


def _open_files(name: str, train: str, tests: list[str], options: DataOptions) -> Source:
    stems = [train, *tests]
    paths = MIRROR.fetch(
        [f"{stem}.txt" for stem in stems], get_dataset_directory("nsl-kdd", options)
    )
    readers = {stem: [open_file(path)] for stem, path in zip(stems, paths, strict=True)}
    return Source(
        name,
        readers.pop(train),
        tests=readers,
        fractions=(0.9, 0.1),
        features=[
            Feature(name=column, kind="category", categories=tuple(categories.split()))
            for column, categories in _CATEGORIES.items()
        ],
        families={family: members.split() for family, members in _FAMILIES.items()},
        credit="NSL-KDD: Tavallaee, Bagheri, Lu and Ghorbani, 2009. Free to use with citation.",
    )
