using System.Runtime.InteropServices;
using System.Text;

namespace Waypost.Messaging;

/// <summary>Writes text, bytes and numbers as COM programs do, with the variant type in <see cref="Message.BodyType"/>. It builds no COM objects.</summary>
public class ActiveXMessageFormatter : IMessageFormatter
{
    private static readonly Kind[] Kinds =
    [
        Kind.Of<string>(VarEnum.VT_LPWSTR, Encoding.Unicode.GetBytes, Encoding.Unicode.GetString),
        Kind.Of<string>(VarEnum.VT_BSTR, Encoding.Unicode.GetBytes, Encoding.Unicode.GetString),
        Kind.Of<byte[]>(VarEnum.VT_VECTOR | VarEnum.VT_UI1, bytes => (byte[])bytes.Clone(), bytes => bytes),
        Kind.Of<short>(VarEnum.VT_I2, BitConverter.GetBytes, bytes => BitConverter.ToInt16(bytes, 0)),
        Kind.Of<ushort>(VarEnum.VT_UI2, BitConverter.GetBytes, bytes => BitConverter.ToUInt16(bytes, 0)),
        Kind.Of<int>(VarEnum.VT_I4, BitConverter.GetBytes, bytes => BitConverter.ToInt32(bytes, 0)),
        Kind.Of<uint>(VarEnum.VT_UI4, BitConverter.GetBytes, bytes => BitConverter.ToUInt32(bytes, 0)),
        Kind.Of<long>(VarEnum.VT_I8, BitConverter.GetBytes, bytes => BitConverter.ToInt64(bytes, 0)),
        Kind.Of<ulong>(VarEnum.VT_UI8, BitConverter.GetBytes, bytes => BitConverter.ToUInt64(bytes, 0)),
        Kind.Of<float>(VarEnum.VT_R4, BitConverter.GetBytes, bytes => BitConverter.ToSingle(bytes, 0)),
        Kind.Of<double>(VarEnum.VT_R8, BitConverter.GetBytes, bytes => BitConverter.ToDouble(bytes, 0)),
    ];

    public bool CanRead(Message message) => KindOf(message) is not null;

    public object Read(Message message) => KindOf(message)?.Read(message.BodyBytes)
        ?? throw new InvalidOperationException($"a body of the type {message.BodyType} is no text, byte array or number; read BodyStream");

    public void Write(Message message, object obj)
    {
        var kind = Array.Find(Kinds, kind => kind.Type == obj.GetType())
            ?? throw new InvalidOperationException($"a {obj.GetType().Name} is no string, byte array or number of 16 to 64 bits; use another formatter");
        (message.BodyStream, message.BodyType) = (new MemoryStream(kind.Write(obj)), (int)kind.Code);
    }

    public object Clone() => MemberwiseClone();

    private static Kind? KindOf(Message message) => Array.Find(Kinds, kind => (int)kind.Code == message.BodyType);

    private sealed class Kind(VarEnum code, Type type, Func<object, byte[]> write, Func<byte[], object> read)
    {
        public VarEnum Code => code;

        public Type Type => type;

        public Func<object, byte[]> Write => write;

        public Func<byte[], object> Read => read;

        public static Kind Of<T>(VarEnum code, Func<T, byte[]> write, Func<byte[], T> read)
            where T : notnull => new(code, typeof(T), value => write((T)value), bytes => read(bytes));
    }
}
