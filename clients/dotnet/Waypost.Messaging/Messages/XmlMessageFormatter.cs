using System.Collections.Concurrent;
using System.Text;
using System.Xml;
using System.Xml.Serialization;

namespace Waypost.Messaging;

public interface IMessageFormatter : ICloneable
{
    bool CanRead(Message message);

    object Read(Message message);

    void Write(Message message, object obj);
}

/// <summary>Writes what MSMQ's formatter of this name does, and reads the target type whose root element fits.</summary>
public class XmlMessageFormatter : IMessageFormatter
{
    private static readonly byte[] Declaration = Encoding.ASCII.GetBytes("<?xml version=\"1.0\"?>\r\n");
    private static readonly ConcurrentDictionary<Type, XmlSerializer> Serializers = new();
    private static readonly XmlWriterSettings Writing = new()
    {
        Encoding = new UTF8Encoding(false),
        OmitXmlDeclaration = true,
        Indent = true,
        NewLineChars = "\r\n",
        NewLineHandling = NewLineHandling.Entitize,
        CheckCharacters = false,
    };

    /// <summary>A formatter can also read the types that it has written.</summary>
    private volatile Type[] _written = [];

    public XmlMessageFormatter()
    {
    }

    public XmlMessageFormatter(Type[] targetTypes) => TargetTypes = targetTypes;

    public XmlMessageFormatter(string[] targetTypeNames) => TargetTypeNames = targetTypeNames;

    public Type[] TargetTypes { get; set; } = [];

    public string[] TargetTypeNames { get; set; } = [];

    public bool CanRead(Message message)
    {
        try
        {
            return SerializerFor(ReaderOf(message)) is not null;
        }
        finally
        {
            // As in System.Messaging, a Read that follows starts at the beginning.
            message.BodyStream.Position = 0;
        }
    }

    public object Read(Message message)
    {
        var reader = ReaderOf(message);
        var serializer = SerializerFor(reader)
            ?? throw new InvalidOperationException("the body is not the XML of any target type; add its type to TargetTypes, or read BodyStream");
        return serializer.Deserialize(reader)!;
    }

    public void Write(Message message, object obj)
    {
        var (stream, type) = (new MemoryStream(), obj.GetType());
        stream.Write(Declaration, 0, Declaration.Length);
        using (var writer = XmlWriter.Create(stream, Writing))
        {
            SerializerOf(type).Serialize(writer, obj);
        }

        (message.BodyStream, message.BodyType) = (stream, 0);
        if (Array.IndexOf(_written, type) < 0)
        {
            _written = [.. _written, type];
        }
    }

    public object Clone() => MemberwiseClone();

    private static XmlSerializer SerializerOf(Type type) => Serializers.GetOrAdd(type, _ => new XmlSerializer(type));

    // Disposing the reader would close the message's stream.
    private static XmlTextReader ReaderOf(Message message) =>
        new(message.BodyStream) { DtdProcessing = DtdProcessing.Prohibit, XmlResolver = null };

    private XmlSerializer? SerializerFor(XmlReader reader)
    {
        Type[] types = [.. TargetTypes, .. TargetTypeNames.Select(name => Type.GetType(name, true)!), .. _written];
        if (types.Length == 0)
        {
            throw new InvalidOperationException("the formatter has no target types; set TargetTypes or TargetTypeNames");
        }

        try
        {
            return types.Select(SerializerOf).FirstOrDefault(serializer => serializer.CanDeserialize(reader));
        }
        catch (XmlException)
        {
            return null;
        }
    }
}
