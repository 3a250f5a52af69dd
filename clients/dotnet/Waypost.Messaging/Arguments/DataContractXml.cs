using System.Reflection;
using System.Runtime.ExceptionServices;
using System.Runtime.Serialization;
using System.Xml;

namespace Waypost.ServiceModel;

/// <summary>An argument as WCF sent it: written by <see cref="DataContractSerializer"/>, in .NET's binary XML.</summary>
internal sealed class DataContractXml(Type type, Type[] knownTypes)
{
    /// <summary>The serializer recurses, so a deeper value could overflow the host's stack. WCF's default is 32.</summary>
    private const int MaxDepth = 128;

    private static readonly XmlDictionaryReaderQuotas Quotas = new()
    {
        MaxDepth = MaxDepth,
        MaxArrayLength = int.MaxValue,
        MaxBytesPerRead = int.MaxValue,
        MaxNameTableCharCount = int.MaxValue,
        MaxStringContentLength = int.MaxValue,
    };

    public byte[] Write(object value)
    {
        var stream = new MemoryStream();
        try
        {
            using var writer = XmlDictionaryWriter.CreateBinaryWriter(stream);
            new DataContractSerializer(type, knownTypes).WriteObject(writer, value);
        }
        catch (TargetInvocationException error)
        {
            // Mono's serializer works by reflection, which wraps the cause.
            ExceptionDispatchInfo.Capture(error.GetBaseException()).Throw();
        }

        // What the host's reader would refuse is refused now.
        var xml = stream.ToArray();
        using var reader = XmlDictionaryReader.CreateBinaryReader(xml, Quotas);
        while (reader.Read())
        {
            if (reader.Depth >= MaxDepth - 1)
            {
                throw new SerializationException($"it is nested {MaxDepth} levels deep or more; flatten it");
            }
        }

        return xml;
    }

    /// <returns>False if one side has declared no data contract, so that the argument's JSON counts.</returns>
    public bool TryRead(byte[] xml, out object? value)
    {
        // Each item takes a byte at least, so no stated array size can claim more memory than the call explains.
        var serializer = new DataContractSerializer(type, new DataContractSerializerSettings { KnownTypes = knownTypes, MaxItemsInObjectGraph = xml.Length });
        using var reader = XmlDictionaryReader.CreateBinaryReader(xml, Quotas);
        value = null;
        if (serializer.IsStartObject(reader))
        {
            value = serializer.ReadObject(reader);
            return true;
        }

        // Read as the wrong contract, every member would be skipped and the value arrive empty.
        return reader.LocalName == "anyType" || type == typeof(object) || type == typeof(System.Text.Json.JsonElement)
            ? false
            : throw new SerializationException(
                $"it has the data contract {reader.LocalName} in {reader.NamespaceURI}, and {type} has another; give both the same Name and Namespace");
    }
}
