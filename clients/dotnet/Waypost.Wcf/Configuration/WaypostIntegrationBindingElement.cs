using System.ServiceModel.Configuration;

namespace Waypost.Wcf;

/// <summary>The binding extension that app.config registers as <c>waypostIntegrationBinding</c>.</summary>
public sealed class WaypostIntegrationBindingCollectionElement
    : StandardBindingCollectionElement<WaypostIntegrationBinding, WaypostIntegrationBindingElement>;

/// <summary>A <c>&lt;binding&gt;</c> with the attributes and children that it has under <c>&lt;msmqIntegrationBinding&gt;</c>.</summary>
public sealed class WaypostIntegrationBindingElement() : QueuedBindingElement(Library.BindingReader.Integration, "serializationFormat")
{
    protected override Type BindingElementType => typeof(WaypostIntegrationBinding);
}
