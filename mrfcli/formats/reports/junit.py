"""JUnit XML, the test report format of CI systems."""

import re
from collections.abc import Mapping, Sequence
from typing import Any
from xml.etree import ElementTree

_STATUS_ELEMENTS = {"regressed": "failure", "failed": "error"}
_INVALID_XML_CHARACTERS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def _add_element(parent: ElementTree.Element, tag: str, **attributes: object) -> ElementTree.Element:
    sanitized = {key: _INVALID_XML_CHARACTERS.sub("?", str(value)) for key, value in attributes.items()}
    return ElementTree.SubElement(parent, tag, sanitized)


def encode_junit(suite_name: str, records: Sequence[Mapping[str, Any]]) -> bytes:
    statuses = [record["status"] for record in records]
    counts = {"tests": len(records), "failures": statuses.count("regressed"), "errors": statuses.count("failed")}
    root = ElementTree.Element("testsuites")
    suite = _add_element(root, "testsuite", name=suite_name, **counts)
    for record in records:
        class_name = f"{suite_name}.{record['command']}"
        case = _add_element(suite, "testcase", classname=class_name, name=record["name"], time=record.get("seconds", 0))
        if record["status"] in _STATUS_ELEMENTS:
            failure = _add_element(case, _STATUS_ELEMENTS[record["status"]], message=record["error"])
            failure.text = failure.get("message")
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True)) + b"\n"
