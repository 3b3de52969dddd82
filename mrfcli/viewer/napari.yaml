name: mrfcli
display_name: mrfcli
contributions:
  commands:
    - {id: mrfcli.edit, title: Segment with clicks, python_name: "mrfcli.viewer.widget:EditorWidget"}
  widgets:
    - {command: mrfcli.edit, display_name: Segment}
