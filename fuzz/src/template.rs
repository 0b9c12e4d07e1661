//! Compares the expansion of a table name template with the reference model's. The input's first
//! line is the template, and the others are `KEY=VALUE` properties.

use streambook_model::{
    Command, Format, NewStream, Policy, Properties, Request, StreamIdentifier, TableCatalog,
    TableCatalogType, TableNaming, TenantName, internal::StorageRequirements,
    limits::NAME_BYTES_MAX,
};
use streambook_testkit::{
    LogBuilder,
    internal::{LogBuilderInternals, Model},
};

pub fn check(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    // The model knows no limits on templates and properties, and this stays within them.
    let mut lines = text[..text.floor_char_boundary(NAME_BYTES_MAX)].split('\n');
    let naming = TableNaming::new(lines.next().unwrap_or_default());
    let properties: Properties = lines.filter_map(|line| line.split_once('=')).collect();

    let tenant = TenantName::default();
    let id = StreamIdentifier::new("a/b", "s");
    let policy = Policy::for_catalog("lake").with_table_naming(naming);
    let commands = [
        Command::RegisterTableCatalog(TableCatalog::new("lake", TableCatalogType::Iceberg)),
        Command::SetDefaultPolicy(Some(Box::new(policy))),
        Command::CreateStream(Box::new(NewStream::new(&id).with_properties(properties))),
    ];
    let request = Request::new(tenant.clone(), commands);
    let mut log = LogBuilder::new();
    let mut model = Model::new(StorageRequirements::default(), Format::LATEST);
    model.check_reply(&request, LogBuilder::START, &log.request(request.clone())).unwrap();
    let view = log.state().view(&tenant);
    model.check_view(&view, LogBuilder::START).unwrap();
    view.resolve(&id).is_ok()
}
